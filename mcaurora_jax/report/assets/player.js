// Plays the films that reel.py packed, in the scene of scene.py.

const CHANNELS = 7;
const FINAL_PAUSE = 1; // s

function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const header = new Float32Array(bytes.buffer, 0, 2 + 2 * CHANNELS);
  const changes = new Int8Array(bytes.buffer, header.byteLength);
  const units = header.slice(2 + CHANNELS);
  const frames = [Array.from(header.slice(2, 2 + CHANNELS))];
  for (let start = 0; start < changes.length; start += CHANNELS) {
    frames.push(frames.at(-1).map((value, channel) => value + changes[start + channel] * units[channel]));
  }
  return { steps: header[0], total: header[1], frames };
}

function toWorld([x, y, angle], [along, above]) {
  const cos = Math.cos(angle), sin = Math.sin(angle);
  return [x + cos * along - sin * above, y + sin * along + cos * above];
}

function mix(from, to, share) {
  return from + share * (to - from);
}

class Player {
  constructor(scene, reel) {
    Object.assign(this, { scene, reel, film: null, step: 0, playing: true });
    byId("play").onclick = () => this.setPlaying(!this.playing);
    byId("time").oninput = ({ target }) => {
      this.setPlaying(false);
      this.seek(target.valueAsNumber);
    };
    let before = null;
    const tick = (now) => {
      if (this.film && this.playing) this.advance(Math.min(now - (before ?? now), 250) / 1000);
      before = now;
      requestAnimationFrame(tick);
    };
    requestAnimationFrame(tick);
  }

  load(solution) {
    const { steps, total } = (this.film = unpack(this.reel.films[solution]));
    const seconds = (count) => `${(count * this.scene.timeStep).toFixed(1)} s`;
    byId("time").max = this.lastStep = Math.min(steps, this.reel.shownSteps) - 1;
    byId("episode").textContent =
      `A new episode, on the same terrain for every elite: return ${total.toFixed(1)} in ${seconds(steps)}.` +
      (steps > this.reel.shownSteps ? ` The first ${seconds(this.reel.shownSteps)} fit in this page.` : "");
    byId("player").hidden = false;
    this.setPlaying(true);
    this.seek(0);
  }

  setPlaying(playing) {
    this.playing = playing;
    byId("play").textContent = playing ? "Pause" : "Play";
  }

  advance(seconds) {
    const { timeStep } = this.scene;
    this.seek((this.step + (seconds * byId("speed").value) / timeStep) % (this.lastStep + FINAL_PAUSE / timeStep));
  }

  seek(step) {
    byId("time").value = this.step = step;
    this.draw(Math.min(step, this.lastStep));
  }

  // The [x, y, angle] of each body. The last frame is the last step, so it may come sooner than a stride.
  poses(step) {
    const { frames } = this.film, { stride } = this.reel;
    const index = Math.floor(step / stride), start = index * stride;
    const share = (step - start) / (Math.min(stride, this.lastStep - start) || 1);
    const next = frames[index + 1] ?? frames[index];
    const [x, y, ...angles] = frames[index].map((value, channel) => mix(value, next[channel], share));
    const poses = [[x, y, angles[0]]];
    for (const [parent, child, anchor] of this.scene.joints) {
      const pin = [...toWorld(poses[parent], anchor), angles[child]];
      poses[child] = [...toWorld(pin, [0, -this.scene.limbLength / 2]), angles[child]];
    }
    return poses;
  }

  heightAt(heights, x) {
    const place = Math.min(Math.max(x / this.scene.spacing, 0), heights.length - 1);
    return mix(heights[Math.floor(place)], heights[Math.ceil(place)], place % 1);
  }

  draw(step) {
    const { view, behind, below, startX, heights, cameraHeights, spacing, colours, paint, outlines } = this.scene;
    const stage = byId("stage"), pen = stage.getContext("2d"), scale = stage.width / view[0];
    const poses = this.poses(step), hullX = poses[0][0];
    const left = hullX - behind, top = this.heightAt(cameraHeights, hullX) - below + view[1];
    const onScreen = ([x, y]) => [(x - left) * scale, (top - y) * scale];
    const polygon = (points, fill, edge) => {
      Object.assign(pen, { fillStyle: fill, strokeStyle: edge, lineWidth: 3, lineJoin: "round" });
      pen.beginPath();
      for (const point of points) pen.lineTo(...onScreen(point));
      pen.closePath();
      pen.fill();
      pen.stroke();
    };
    const write = (text, x, y, textAlign) => {
      Object.assign(pen, { fillStyle: colours.ink, font: `${scale / 4}px system-ui, sans-serif`, textAlign });
      pen.fillText(text, x, y);
    };

    pen.fillStyle = colours.sky;
    pen.fillRect(0, 0, stage.width, stage.height);
    const surface = heights.map((height, point) => [point * spacing, height]), depth = top - 2 * view[1];
    polygon([...surface, [surface.at(-1)[0], depth], [0, depth]], colours.ground, colours.grass);
    for (let metres = Math.floor(left - startX); metres < left - startX + view[0] + 1; metres++) {
      const [x, y] = onScreen([startX + metres, this.heightAt(heights, startX + metres)]);
      pen.fillStyle = colours.grass;
      pen.fillRect(x - 1, y, 2, scale / 6);
      if (metres % 5 === 0) write(`${metres} m`, x, y + scale / 2, "center");
    }
    for (const [body, colour] of paint) {
      polygon(outlines[body].map((corner) => toWorld(poses[body], corner)), colour, colours.ink);
    }
    write(`${((step + 1) * this.scene.timeStep).toFixed(1)} s`, scale / 4, scale / 2, "left");
    write(`${(Math.round(10 * (hullX - startX)) / 10).toFixed(1)} m`, 2.2 * scale, scale / 2, "right");
  }
}
