// Picks a moment on an operation's page, and keeps it in the address. Text only ever enters the page as text.

const byId = (id) => document.getElementById(id);
const { moments, errors, span } = JSON.parse(byId("moments").textContent);
let current = 0;

function show(number) {
  current = Math.max(0, Math.min(number, moments.length - 1));
  const { middle, clock, picture, truth, in_view, models } = moments[current];
  byId("cursor").style.left = `${(100 * (middle - span[0])) / (span[1] - span[0])}%`;
  byId("clock").textContent = clock;
  byId("truth").textContent = truth && `Labelled: ${truth}`;
  byId("picture").src = picture;
  [...byId("in-view").children].forEach((entry, lane) => (entry.hidden = !in_view.includes(lane)));
  document.querySelectorAll(".explanation").forEach((card, column) => {
    const { phase, verdict, reason, remarks, neuron } = models[column];
    const link = card.querySelector("a");
    const isWrong = Boolean(truth) && phase !== truth;
    card.classList.toggle("right", phase === truth);
    card.classList.toggle("wrong", isWrong);
    card.querySelector(".verdict").textContent = verdict + (isWrong ? " That is wrong." : "");
    card.querySelector(".reason").textContent = reason;
    card.querySelector(".remarks").textContent = remarks;
    Object.assign(link, { hidden: neuron < 0 || !link.dataset.page, href: `${link.dataset.page}#neuron-${neuron}` });
  });
}

function choose(number) {
  show(number);
  history.replaceState(null, "", `#t=${moments[current].time}`);
}

function nearest(time, key) {
  const distances = moments.map((moment) => Math.abs(moment[key] - time));
  return distances.indexOf(Math.min(...distances));
}

// A click on an error shows a frame of that error, however short it is.
function pick({ clientX, clientY }) {
  const { left, width } = byId("track").getBoundingClientRect();
  const perPixel = (span[1] - span[0]) / width;
  const time = span[0] + (clientX - left) * perPixel;
  const isOnErrors = document.elementsFromPoint(clientX, clientY).some((each) => each.matches(".errors"));
  const away = ([start, end]) => Math.max(start - time, time - end);
  const [error] = errors.filter((each) => away(each) <= (isOnErrors ? 6 * perPixel : 0)).sort((a, b) => away(a) - away(b));
  const number = nearest(time, "middle");
  const isWithin = error && error[0] <= moments[number].time && moments[number].time < error[1];
  choose(error && !isWithin ? error[2] : number);
}

function fromAddress() {
  show(nearest(Number(new URLSearchParams(location.hash.slice(1)).get("t")) || 0, "time"));
}

// A finger that moves is scrolling, so only its tap picks.
byId("ribbons").onclick = pick;
byId("ribbons").onpointermove = (event) => event.pointerType === "mouse" && event.buttons && pick(event);
byId("earlier").onclick = () => choose(current - 1);
byId("later").onclick = () => choose(current + 1);
byId("next-error").onclick = () => {
  const numbers = errors.map((error) => error[2]).sort((a, b) => a - b);
  choose(numbers.find((number) => number > current) ?? numbers[0]);
};
onkeydown = ({ key, altKey, metaKey }) => {
  const step = (key === "ArrowRight") - (key === "ArrowLeft");
  if (step && !altKey && !metaKey) choose(current + step);
};
onhashchange = () => {
  fromAddress();
  byId("ribbons").scrollIntoView();
};
fromAddress();
