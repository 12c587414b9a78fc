"use strict";

// A frame is deflated: the low bytes of its codes, then their high bytes.
async function decode(text) {
  const packed = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const size = bytes.length / 2;
  return new Uint16Array(size).map((_, i) => bytes[i] | (bytes[size + i] << 8));
}

const valueOf = (layer, code) => (code < 2 ? 0 : layer.least * layer.growth ** (code - 2));
const written = (value, digits) => value.toLocaleString("en", { maximumSignificantDigits: digits });
const distance = (metres) =>
  metres >= 1000 ? `${written(metres / 1000, 3)} km` : `${written(metres, 3)} m`;

function outline(rings) {
  const path = new Path2D();
  for (const ring of rings) {
    path.moveTo(ring[0], ring[1]);
    for (let i = 2; i < ring.length; i += 2) path.lineTo(ring[i], ring[i + 1]);
  }
  return path;
}

function startViewer(root) {
  const find = (selector) => root.querySelector(selector);
  const data = JSON.parse(find("script").textContent);
  const canvas = find("canvas"), context = canvas.getContext("2d");
  const slider = find("input[type=range]"), borders = find("input[type=checkbox]");
  const pointer = find(".pointer");
  const picture = Object.assign(document.createElement("canvas"), {
    width: data.width,
    height: data.height,
  });
  const units = data.units.map((unit) => ({ id: unit.id, path: outline(unit.rings) }));
  const allBorders = new Path2D();
  for (const unit of units) allBorders.addPath(unit.path);
  // Screen position = (x, y) + scale * pixel position, with rows stretched by data.aspect.
  const view = { x: 0, y: 0, scale: 1, least: 1 };
  let layer, shown, hover, playing, requests = 0;

  async function load() {
    const request = ++requests, wanted = layer, step = slider.valueAsNumber;
    const codes = await decode(wanted.frames[step]);
    if (request !== requests) return;
    const colours = Array.from({ length: 4096 }, (_, code) => {
      const position = Math.sqrt(Math.min(valueOf(wanted, code) / wanted.top, 1));
      return [...wanted.palette[Math.round(255 * position)], code ? 255 : 0];
    });
    const packed = new Uint32Array(Uint8Array.from(colours.flat()).buffer);
    const image = new ImageData(data.width, data.height);
    const pixels = new Uint32Array(image.data.buffer);
    for (let i = 0; i < codes.length; i++) pixels[i] = packed[codes[i]];
    picture.getContext("2d").putImageData(image, 0, 0);
    shown = { layer: wanted, codes };
    find("output").textContent = data.times[step];
    draw();
    describe();
    root.dataset.shown = `${wanted.name} ${step}`;
  }

  function draw() {
    const density = window.devicePixelRatio, scale = density * view.scale;
    context.reset();
    context.setTransform(scale, 0, 0, scale * data.aspect, density * view.x, density * view.y);
    context.imageSmoothingEnabled = scale < 1;
    context.drawImage(picture, 0, 0);
    context.lineWidth = 0.6 / view.scale;
    context.strokeStyle = "rgba(31, 41, 51, 0.4)";
    if (borders.checked) context.stroke(allBorders);
    context.resetTransform();
    const most = (140 * data.metres) / view.scale, decade = 10 ** Math.floor(Math.log10(most));
    const metres = decade * [5, 2, 1].find((multiple) => multiple * decade <= most * 1.001);
    find(".scale").style.width = `${(metres / data.metres) * view.scale}px`;
    find(".scale").textContent = distance(metres);
  }

  function describe() {
    pointer.hidden = true;
    if (!hover || !shown) return;
    const x = (hover.x - view.x) / view.scale, y = (hover.y - view.y) / view.scale / data.aspect;
    const inside = x >= 0 && y >= 0 && x < data.width && y < data.height;
    const code = inside && shown.codes[Math.floor(y) * data.width + Math.floor(x)];
    if (!code) return;
    const unit = units.find((each) => context.isPointInPath(each.path, x, y, "evenodd"));
    pointer.textContent = `${shown.layer.name}: ${written(valueOf(shown.layer, code), 3)}`;
    if (unit) pointer.textContent += `\nUnit ${unit.id}`;
    pointer.hidden = false;
    const left = Math.min(hover.x + 14, canvas.clientWidth - pointer.offsetWidth);
    const above = hover.y - pointer.offsetHeight - 10;
    Object.assign(pointer.style, { left: `${left}px`, top: `${above < 0 ? hover.y + 20 : above}px` });
  }

  function fit() {
    const width = canvas.clientWidth, height = canvas.clientHeight, tall = data.height * data.aspect;
    if (!width) return;
    canvas.width = width * window.devicePixelRatio;
    canvas.height = height * window.devicePixelRatio;
    view.scale = view.least = 0.96 * Math.min(width / data.width, height / tall);
    view.x = (width - view.scale * data.width) / 2;
    view.y = (height - view.scale * tall) / 2;
    draw();
  }

  function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
    const scale = Math.max(view.least, Math.min(view.scale * factor, 120));
    view.x = x - ((x - view.x) * scale) / view.scale;
    view.y = y - ((y - view.y) * scale) / view.scale;
    view.scale = scale;
    draw();
  }

  function choose(index) {
    layer = data.layers[index];
    switches.forEach((button, each) => button.setAttribute("aria-pressed", each === index));
    const stops = layer.palette.map((colour) => `rgb(${colour})`);
    find(".ramp").style.background = `linear-gradient(to right, ${stops})`;
    find(".ticks").replaceChildren(
      ...[0, 0.25, 0.5, 0.75, 1].map((position) =>
        Object.assign(document.createElement("span"), {
          textContent: written(layer.top * position ** 2, 3) + (position === 1 ? "+" : ""),
        }),
      ),
    );
    const pooled = data.factor > 1 ? `, averaged over ${data.factor} × ${data.factor} cells` : "";
    const cell = distance(data.metres / data.factor);
    find(".meaning").textContent = `${layer.name} per ${cell} cell${pooled}`;
    load();
  }

  function play() {
    const advance = () => {
      slider.value = (slider.valueAsNumber + 1) % data.times.length;
      load();
    };
    playing = playing ? clearInterval(playing) : setInterval(advance, 500);
    find(".play").textContent = playing ? "Pause" : "Play";
  }

  const switches = data.layers.map((each, index) =>
    Object.assign(document.createElement("button"), {
      textContent: each.name,
      onclick: () => choose(index),
    }),
  );
  find(".layers").append(...switches);
  find(".layers").hidden = switches.length < 2;
  find(".time").hidden = data.times.length < 2;
  slider.max = data.times.length - 1;
  slider.oninput = load;
  borders.onchange = draw;
  find(".play").onclick = play;
  const [closer, further, whole] = find(".zoom").children;
  closer.onclick = () => zoom(1.6);
  further.onclick = () => zoom(1 / 1.6);
  whole.onclick = fit;
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    hover = { x: event.offsetX, y: event.offsetY };
    describe();
  };
  canvas.onpointermove = (event) => {
    if (hover && canvas.hasPointerCapture(event.pointerId)) {
      view.x += event.offsetX - hover.x;
      view.y += event.offsetY - hover.y;
      draw();
    }
    hover = { x: event.offsetX, y: event.offsetY };
    describe();
  };
  canvas.onpointerleave = () => {
    hover = null;
    describe();
  };
  const wheel = (event) => {
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    // Once the whole map shows, scrolling down moves on through the page.
    if (pixels > 0 && view.scale <= view.least) return;
    event.preventDefault();
    zoom(Math.exp(-pixels / 400), event.offsetX, event.offsetY);
  };
  canvas.addEventListener("wheel", wheel, { passive: false });
  new ResizeObserver(fit).observe(canvas);
  fit();
  choose(0);
}

document.querySelectorAll(".viewer").forEach(startViewer);
