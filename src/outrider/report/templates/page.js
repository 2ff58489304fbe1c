const EMPTY = 255;
const decode = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

function drawArrow(pen, x, y, size, code) {
  const down = Math.floor(code / 3) - 1, right = (code % 3) - 1;
  pen.save();
  pen.translate(x + size / 2, y + size / 2);
  pen.rotate(Math.atan2(down, right));
  pen.beginPath();
  if (down || right) {
    pen.moveTo(0.32 * size, 0);
    pen.lineTo(-0.22 * size, 0.22 * size);
    pen.lineTo(-0.1 * size, 0);
    pen.lineTo(-0.22 * size, -0.22 * size);
  } else {
    pen.arc(0, 0, 0.14 * size, 0, 2 * Math.PI);
  }
  pen.fill();
  pen.restore();
}

function heatmap(canvas) {
  const map = JSON.parse(canvas.dataset.map);
  const [rows, columns] = map.shape;
  const levels = decode(map.levels), arrows = map.arrows && decode(map.arrows);
  const size = Math.max(2, Math.floor(400 / Math.max(rows, columns)), arrows ? 24 : 0);
  canvas.width = columns * size;
  canvas.height = rows * size;
  canvas.classList.toggle("wide", columns > 3 * rows);
  const pen = canvas.getContext("2d");

  return (position) => {
    const frame = Math.round(position * (map.steps.length - 1));
    for (let cell = 0; cell < rows * columns; cell++) {
      const index = frame * rows * columns + cell, level = levels[index];
      const x = (cell % columns) * size, y = Math.floor(cell / columns) * size;
      pen.fillStyle = level === EMPTY ? "#d8dde2" : `rgb(${PALETTE[level]})`;
      pen.fillRect(x, y, size, size);
      if (arrows && arrows[index] !== EMPTY) {
        pen.fillStyle = level > 150 ? "#000" : "#fff";
        drawArrow(pen, x, y, size, arrows[index]);
      }
    }
    const font = `bold ${Math.max(18, 0.8 * size)}px sans-serif`;
    Object.assign(pen, { font, fillStyle: "#ff5a36", textAlign: "center", textBaseline: "middle" });
    for (const [letter, row, column] of map.marks) {
      pen.fillText(letter, (column + 0.5) * size, (row + 0.5) * size);
    }
    const [low, high] = canvas.parentElement.querySelectorAll(".scale span");
    [low.textContent, high.textContent] = [map.low[frame], map.high[frame]];
    const step = map.steps[frame].toLocaleString("en");
    canvas.closest(".agent").querySelector("output").textContent = `at step ${step}`;
  };
}

for (const group of document.querySelectorAll(".maps")) {
  const slider = group.querySelector("input");
  const painters = [...group.querySelectorAll("canvas")].map(heatmap);
  const paint = () => painters.forEach((painter) => painter(slider.value / slider.max));
  slider.addEventListener("input", paint);
  paint();
}
