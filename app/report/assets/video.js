// Picks a moment on a video's page. Text only ever enters the page as text.

const byId = (id) => document.getElementById(id);
const moments = JSON.parse(byId("moments").textContent);
const frames = Number(byId("ribbons").dataset.frames);
let current = 0;

function show(number) {
  current = Math.max(0, Math.min(number, moments.length - 1));
  const { row, clock, picture, truth, in_view, models } = moments[current];
  byId("cursor").style.left = `${byId("ticks").offsetLeft + ((row + 0.5) / frames) * byId("ticks").offsetWidth}px`;
  byId("clock").textContent = clock;
  byId("truth").textContent = truth && `True phase: ${truth}`;
  byId("picture").src = picture;
  [...byId("in-view").children].forEach((entry, lane) => (entry.hidden = !in_view.includes(lane)));
  document.querySelectorAll(".explanation").forEach((card, column) => {
    const { phase, verdict, reasons, neuron } = models[column];
    const link = card.querySelector("a");
    card.classList.toggle("right", phase === truth);
    card.classList.toggle("wrong", Boolean(truth) && phase !== truth);
    card.querySelector(".verdict").textContent = verdict + (truth && phase !== truth ? " That is wrong." : "");
    card.querySelector(".reasons").textContent = reasons;
    Object.assign(link, { hidden: neuron < 0, href: `${link.dataset.page}#neuron-${neuron}` });
  });
}

function pick({ clientX }) {
  const { left, width } = byId("ticks").getBoundingClientRect();
  const distances = moments.map(({ row }) => Math.abs(row + 0.5 - ((clientX - left) / width) * frames));
  show(distances.indexOf(Math.min(...distances)));
}

byId("ribbons").onpointerdown = pick;
byId("ribbons").onpointermove = (event) => event.buttons && pick(event);
byId("earlier").onclick = () => show(current - 1);
byId("later").onclick = () => show(current + 1);
onkeydown = ({ key }) => show(current + (key === "ArrowRight") - (key === "ArrowLeft"));
onresize = () => show(current);
show(0);
