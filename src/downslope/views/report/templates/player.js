// Moves the pictures' marks through the epochs. Without it, the page shows the last one.
"use strict";
(() => {
  const PLAYING_MS = 6000;
  const SLOWEST_FRAME_MS = 400;
  const byId = (id) => document.getElementById(id);
  const frames = JSON.parse(byId("frames").textContent);
  const slider = byId("epoch");
  const button = byId("play");
  const readings = byId("readout").querySelectorAll("dd");
  const last = frames.count - 1;
  let timer = null;

  function show(frame) {
    slider.value = frame;
    slider.setAttribute("aria-valuetext", frames.figures[0][1][frame]);
    frames.figures.forEach(([, values], at) => (readings[at].textContent = values[frame]));
    for (const [id, { x, y }] of Object.entries(frames.lines)) {
      const corners = x.map((across, at) => `${across} ${y[frame][at]}`);
      byId(id).querySelector("path").setAttribute("d", `M${corners.join("L")}`);
    }
    for (const [id, offsets] of Object.entries(frames.dots)) {
      byId(id).setAttribute("transform", `translate(${offsets[frame]})`);
    }
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    button.textContent = "Play";
  }

  function advance() {
    show(slider.valueAsNumber + 1);
    if (slider.valueAsNumber === last) pause();
  }

  function play() {
    if (slider.valueAsNumber === last) show(0);
    timer = setInterval(advance, Math.min(PLAYING_MS / frames.count, SLOWEST_FRAME_MS));
    button.textContent = "Pause";
  }

  slider.addEventListener("input", () => {
    pause();
    show(slider.valueAsNumber);
  });
  button.addEventListener("click", () => (timer === null ? play() : pause()));
  slider.hidden = button.hidden = last < 1;
})();
