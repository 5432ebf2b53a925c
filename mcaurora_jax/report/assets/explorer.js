// The views of views.js, and the panel that shows the chosen cell.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const player = data.reel && new Player(data.scene, data.reel);
const { elites } = data;
let chosen = null;

function placeOf(row) {
  return unravel(elites.cell[row], data.shapes[elites.container[row]]);
}

function describeElite(row) {
  return `${data.kind} ${elites.container[row]}, cell ${placeOf(row).join(", ")}: fitness ${short(elites.fitness[row])}`;
}

function showElite(row) {
  const place = placeOf(row), solution = elites.solution[row];
  chosen = { view: views[elites.container[row]], row, x: place[0], y: place[1] ?? 0 };
  const details = [
    ...chosen.view.captions.map((_, axis) => [`axis ${axis}`, elites.descriptors[row][axis]]),
    ...data.featureNames.map((name, feature) => [name, data.features[solution][feature]]),
  ];
  const command = `mcaurora replay DIR --container ${elites.container[row]} --cell ${place.join(" ")}`;
  showPanel(describeElite(row), details, player ? command + (data.needsTrust ? " --trust" : "") : "");
  player?.load(solution);
}

function showPanel(heading, details, command) {
  byId("chosen").textContent = heading;
  byId("command").textContent = command;
  byId("player").hidden = true;
  byId("details").replaceChildren(
    ...details.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, short(value)))));
  paintGrids();
}

function paintGrids() {
  const feature = byId("colouring").selectedIndex - 1;
  const values = feature < 0 ? elites.fitness : elites.solution.map((solution) => data.features[solution][feature]);
  const lowest = values.reduce((a, b) => Math.min(a, b)), highest = values.reduce((a, b) => Math.max(a, b));
  byId("lowest").textContent = short(lowest);
  byId("highest").textContent = short(highest);
  const colourOf = (row) =>
    data.palette[Math.round(((values[row] - lowest) / (highest - lowest || 1)) * (data.palette.length - 1))];
  for (const view of views) view.paint(colourOf);
}

const views = data.shapes.map((shape, index) =>
  data.kind === "Grid" ? new GridView(index, shape, data.captions[index]) : new DotView(index, data.captions[index]));
elites.cell.forEach((cell, row) => views[elites.container[row]].rows.set(cell, row));
byId("grids").classList.toggle("many", views.length > 4);
byId("ramp").style.background = `linear-gradient(to right, ${data.palette})`;
byId("colouring").append(...["fitness", ...data.featureNames].map((name) => new Option(name)));
byId("colouring").onchange = paintGrids;
byId("best").onclick = () => showElite(fittest([...elites.fitness.keys()]));
byId("confirmed").hidden = !(data.confirmed in elites.cell);
byId("confirmed").onclick = () => showElite(data.confirmed);
byId("best").click();
