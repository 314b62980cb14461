// A chart's tooltip, for pointer and arrow keys. It reads the chart's own table.
(() => {
  let shown = null;

  function element(tag, className, ...children) {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...children);
    return made;
  }

  function hide() {
    shown?.tip.remove();
    shown?.band.removeAttribute("width");
    shown = null;
  }

  // `choose` gets the number of columns, and returns which to show.
  function show(plot, choose) {
    const chart = plot.closest(".chart");
    const table = chart.querySelector("table");
    const rows = table.tBodies[0].rows;
    const place = Math.max(0, Math.min(rows.length - 1, choose(rows.length)));
    if (shown?.plot === plot && shown.place === place) return;
    hide();

    const [span, ...cells] = rows[place].cells;
    const tip = element("div", "tip", element("p", "", span.textContent));
    for (const cell of cells.filter(({ textContent }) => textContent)) {
      const { textContent: name, dataset } = table.tHead.rows[0].cells[cell.cellIndex];
      const className = dataset.colour ? `key colour-${dataset.colour}` : "key sum";
      tip.append(element("p", className, element("span", "", name), element("b", "", cell.textContent)));
    }
    tip.dataset.inUse = "";
    chart.append(tip);

    const band = plot.querySelector(".pointed");
    band.setAttribute("x", `${(100 * place) / rows.length}%`);
    band.setAttribute("width", `${100 / rows.length}%`);
    const [card, column] = [chart.getBoundingClientRect(), band.getBoundingClientRect()];
    const left = place < rows.length / 2 ? column.right + 8 : column.left - 8 - tip.offsetWidth;
    tip.style.left = `${Math.max(4, Math.min(left - card.left, card.width - tip.offsetWidth - 4))}px`;
    shown = { plot, place, tip, band };
  }

  function point({ target, clientX }) {
    const plot = target.closest(".plot");
    if (!plot) return hide();
    const { left, width } = plot.firstElementChild.getBoundingClientRect();
    show(plot, (columns) => Math.floor((columns * (clientX - left)) / width));
  }

  document.addEventListener("pointermove", point);
  document.addEventListener("pointerdown", point);
  document.addEventListener("focusout", ({ target }) => target === shown?.plot && hide());
  document.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (event.key === "Escape") hide();
    if (!step || !event.target.matches(".plot")) return;
    event.preventDefault();
    show(event.target, (columns) => (shown?.plot === event.target ? shown.place : columns) + step);
  });
})();
