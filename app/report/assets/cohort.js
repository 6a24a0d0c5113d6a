// Sorts and groups the operations, and keeps that choice in the address. Text only ever enters the page as text.

const cohort = document.getElementById("cohort");
const controls = document.getElementById("controls");
const medians = document.getElementById("medians");
const operations = [...cohort.querySelectorAll("[data-values]")].map((row) => ({ row, ...JSON.parse(row.dataset.values) }));
const { sort, group, stretch } = controls.elements;

const element = (tag, textContent, className = "") => Object.assign(document.createElement(tag), { textContent, className });
const known = (part) => [...new Set(operations.flatMap((each) => Object.keys(each[part]).filter((name) => each[part][name] !== null)))];
const folded = (value) => String(value ?? "").toLowerCase().replace(/\s/g, "");

function valueOf(operation, choice) {
  const [part, ...name] = choice.split(":");
  return part ? (operation[part][name.join(":")] ?? null) : operation.name;
}

// Text rises and numbers fall, so that the longest or the most unusual come first. What is not known comes last.
function compare(a, b) {
  if (a === null || b === null) return (a === null) - (b === null);
  return typeof a === "number" ? b - a : a.localeCompare(b, undefined, { numeric: true });
}

function median(members, name) {
  const values = members.map((each) => each.measures[name]).filter(Boolean).sort((a, b) => a - b);
  if (!values.length) return "";
  const seconds = Math.floor((values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2);
  const [hours, minutes, two] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60, (n) => String(n).padStart(2, "0")];
  return `${hours ? `${hours}:${two(minutes)}` : minutes}:${two(seconds % 60)}`;
}

function arrange() {
  const by = (choice) => (a, b) => compare(valueOf(a, choice), valueOf(b, choice));
  const sorted = [...operations].sort(by(sort.value));
  const keys = group.value ? [...operations].sort(by(group.value)).map((each) => folded(valueOf(each, group.value))) : [];
  const groups = [...new Set(keys)].map((key) => sorted.filter((each) => folded(valueOf(each, group.value)) === key));
  const title = ([first]) => valueOf(first, group.value) ?? "Not given";
  const rows = (members) => members.map((each) => each.row);
  const headed = (members) => [element("h3", `${title(members)} (${members.length})`), ...rows(members)];
  cohort.replaceChildren(cohort.firstElementChild, ...(group.value ? groups.flatMap(headed) : rows(sorted)));
  cohort.classList.toggle("stretched", stretch.checked);

  const phases = medians ? JSON.parse(medians.dataset.phases) : [];
  medians?.replaceChildren();
  if (medians && group.value) {
    medians.insertRow().append(...["Medians", "Whole", ...phases].map((text) => element("th", text)));
    for (const members of groups) {
      const cells = [title(members), ...["length", ...phases].map((name) => median(members, name))];
      medians.insertRow().append(...cells.map((text) => element("td", text)));
    }
  }
}

const options = (part) => known(part).map((name) => new Option(name, `${part}:${name}`));
sort.append(new Option("name", ""), ...options("measures"), ...options("columns"));
group.append(new Option("nothing", ""), ...options("columns"));
group.parentElement.hidden = group.length < 2;

const chosen = new URLSearchParams(location.hash.slice(1));
for (const select of [sort, group]) {
  select.value = chosen.get(select.name) ?? "";
  select.selectedIndex = Math.max(0, select.selectedIndex);
}
stretch.checked = chosen.has("stretch");
controls.hidden = operations.length < 2;
controls.onchange = () => {
  history.replaceState(null, "", `#${new URLSearchParams(new FormData(controls))}`);
  arrange();
};
arrange();
