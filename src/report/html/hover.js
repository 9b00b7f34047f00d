// Shows the values under the pointer, and one cursor across the plots that share an axis.
"use strict";
const element = (parent, tag, className, text) =>
  parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text ?? "" }));
const tip = element(document.body, "div", "tip");
const plots = [...document.querySelectorAll("figure[data-plot]")].map((figure) => ({
  ...JSON.parse(figure.dataset.plot),
  figure,
  cursor: element(figure, "div", "cursor"),
}));

function hide() {
  for (const shown of [tip, ...plots.map((plot) => plot.cursor)]) shown.hidden = true;
}

function heading(plot, x, share) {
  if (plot.started === null) return "value " + Math.round(x);
  const time = new Date(plot.started + x * 1000).toISOString().replace("T", " ").slice(0, 21);
  const within = (step) => Number(step.dataset.from) <= share && share <= Number(step.dataset.to);
  const steps = [...document.querySelectorAll(".strip span")].filter(within).map((step) => step.title);
  return [time + " UTC", ...steps.slice(0, 3)].join(" · ");
}

function show(plot, event) {
  hide();
  const box = plot.figure.getBoundingClientRect();
  const share = (event.clientX - box.left) / box.width;
  if (share < plot.left || share > plot.right) return;
  const x = plot.from + ((share - plot.left) / (plot.right - plot.left)) * (plot.to - plot.from);
  tip.replaceChildren();
  element(tip, "div", "faint", heading(plot, x, share));
  for (const line of plot.lines) {
    const distance = (point) => Math.abs(point[0] - x);
    const nearest = line.points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
    if (distance(nearest) > Math.max(line.reach, (plot.to - plot.from) / 100)) continue;
    const row = element(tip, "div", "");
    element(row, "span", "key").style.background = line.colour;
    element(row, "span", "", `${line.label}  ${nearest.slice(1).join(" to ")} ${plot.unit}`);
  }
  for (const [at, label] of plot.marks) {
    if (Math.abs(at - x) < (plot.to - plot.from) / 100) element(tip, "div", "", label);
  }
  for (const other of plots.filter((other) => other === plot || (other.started !== null && plot.started !== null))) {
    other.cursor.style.left = share * 100 + "%";
    other.cursor.hidden = false;
  }
  tip.hidden = false;
  tip.style.left = Math.max(0, event.clientX + (share > 0.6 ? -tip.offsetWidth - 14 : 14)) + "px";
  tip.style.top = Math.max(0, Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)) + "px";
}

for (const plot of plots) {
  plot.figure.addEventListener("pointermove", (event) => show(plot, event));
  plot.figure.addEventListener("pointerleave", hide);
}
hide();
