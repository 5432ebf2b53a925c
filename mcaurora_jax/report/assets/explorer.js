// The clickable grids, and the panel that shows the chosen cell.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const player = data.reel && new Player(data.scene, data.reel);
const { elites } = data;
const ALL_LAYERS = -1;
const CANVAS_SIZE = 900;
let chosen = null;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function unravel(index, shape) {
  const place = [];
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    place[axis] = index % shape[axis];
    index = Math.floor(index / shape[axis]);
  }
  return place;
}

function fittest(rows) {
  return rows.reduce((best, row) => (best === undefined || elites.fitness[row] > elites.fitness[best] ? row : best), undefined);
}

const short = (value) => String(Number(value.toPrecision(4)));

// Axes 0 and 1 run across and up. Any further axes make up the layers, of which it shows one or the best.
class GridView {
  constructor(index, shape, captions) {
    const [width, height = 1, ...further] = shape;
    const layers = further.reduce((count, size) => count * size, 1);
    Object.assign(this, { index, shape, width, height, layers, layer: ALL_LAYERS, rows: new Map() });
    this.canvas = element("canvas", {
      width: CANVAS_SIZE,
      height: shape.length > 1 ? CANVAS_SIZE : CANVAS_SIZE / 6,
      tabIndex: 0,
      ariaLabel: `Grid ${index}`,
      onclick: (event) => this.choose(...this.under(event)),
      onmousemove: (event) => (this.canvas.title = this.describe(...this.under(event))),
      onkeydown: (event) => this.move(event),
    });
    const heading = element("figcaption", {}, `Grid ${index}`);
    if (further.length) heading.append(this.layerMenu(further, captions.slice(2).join("\n")));
    const labels = captions.slice(0, 2).map((caption, axis) =>
      element("span", { className: `axis ${axis ? "up" : "across"}`, title: caption }, caption));
    byId("grids").append(element("figure", {}, heading, this.canvas, ...labels));
  }

  layerMenu(further, title) {
    const axes = further.length > 1 ? `axes 2 to ${further.length + 1}` : "axis 2";
    const menu = element("select", { title }, new Option(`best along ${axes}`, ALL_LAYERS));
    for (let layer = 0; layer < this.layers; layer++) {
      menu.append(new Option(`${axes} at ${unravel(layer, further).join(", ")}`, layer));
    }
    menu.onchange = () => {
      this.layer = Number(menu.value);
      paintGrids();
    };
    return menu;
  }

  under({ clientX, clientY }) {
    const box = this.canvas.getBoundingClientRect();
    const cell = (share, size) => Math.min(Math.max(Math.floor(share * size), 0), size - 1);
    return [cell((clientX - box.left) / box.width, this.width), cell((box.bottom - clientY) / box.height, this.height)];
  }

  // The row of the elite that is shown at (x, y), if there is one.
  rowAt(x, y) {
    const layers = this.layer === ALL_LAYERS ? [...Array(this.layers).keys()] : [this.layer];
    const rows = layers.map((layer) => this.rows.get((x * this.height + y) * this.layers + layer));
    return fittest(rows.filter((row) => row !== undefined));
  }

  describe(x, y) {
    const row = this.rowAt(x, y);
    if (row === undefined) return `Grid ${this.index}, cell ${[x, y].slice(0, this.shape.length).join(", ")}: empty`;
    return describeElite(row);
  }

  choose(x, y) {
    const row = this.rowAt(x, y);
    if (row !== undefined) return showElite(row);
    chosen = { view: this, x, y };
    showPanel(this.describe(x, y), [], "");
  }

  move(event) {
    const direction = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] }[event.key];
    if (!direction) return;
    event.preventDefault();
    const [x, y] = chosen.view === this ? [chosen.x + direction[0], chosen.y + direction[1]] : [0, 0];
    if (x >= 0 && x < this.width && y >= 0 && y < this.height) this.choose(x, y);
  }

  paint(colourOf) {
    const pen = this.canvas.getContext("2d");
    const box = (x, y) => {
      const [left, right] = [x, x + 1].map((edge) => Math.round((edge * this.canvas.width) / this.width));
      const [top, bottom] = [y + 1, y].map((edge) => Math.round((1 - edge / this.height) * this.canvas.height));
      return [left, top, right - left, bottom - top];
    };
    for (let x = 0; x < this.width; x++) {
      for (let y = 0; y < this.height; y++) {
        const row = this.rowAt(x, y);
        pen.fillStyle = row === undefined ? data.emptyColour : colourOf(row);
        pen.fillRect(...box(x, y));
      }
    }
    if (chosen.view !== this) return;
    for (const [strokeStyle, lineWidth] of [["white", 14], ["#e11d48", 8]]) {
      Object.assign(pen, { strokeStyle, lineWidth }).strokeRect(...box(chosen.x, chosen.y));
    }
  }
}

function placeOf(row) {
  return unravel(elites.cell[row], data.shapes[elites.grid[row]]);
}

function describeElite(row) {
  return `Grid ${elites.grid[row]}, cell ${placeOf(row).join(", ")}: fitness ${short(elites.fitness[row])}`;
}

function showElite(row) {
  const place = placeOf(row), solution = elites.solution[row];
  chosen = { view: views[elites.grid[row]], x: place[0], y: place[1] ?? 0 };
  const details = [
    ...place.map((_, axis) => [`axis ${axis}`, elites.descriptors[row][axis]]),
    ...data.featureNames.map((name, feature) => [name, data.features[solution][feature]]),
  ];
  const command = `mcaurora replay DIR --container ${elites.grid[row]} --cell ${place.join(" ")}`;
  showPanel(describeElite(row), details, player ? command : "");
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

const views = data.shapes.map((shape, index) => new GridView(index, shape, data.captions[index]));
elites.cell.forEach((cell, row) => views[elites.grid[row]].rows.set(cell, row));
byId("grids").classList.toggle("many", views.length > 4);
byId("ramp").style.background = `linear-gradient(to right, ${data.palette})`;
byId("colouring").append(...["fitness", ...data.featureNames].map((name) => new Option(name)));
byId("colouring").onchange = paintGrids;
byId("best").onclick = () => showElite(fittest([...elites.fitness.keys()]));
byId("confirmed").hidden = !(data.confirmed in elites.cell);
byId("confirmed").onclick = () => showElite(data.confirmed);
byId("best").click();
