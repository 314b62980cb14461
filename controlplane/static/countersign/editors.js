// Conveniences of the editors. Without them every field shows, and rows are added one save at a time.

function showRelevant() {
  for (const element of document.querySelectorAll("[data-shown-when]")) {
    const part = element.closest(".field") ?? element;
    const { elements } = element.closest("form");
    const conditions = Object.entries(JSON.parse(element.dataset.shownWhen));
    const applies = conditions.every(([name, values]) => values.includes(elements[name].value));
    part.hidden = !applies && !part.querySelector(".errorlist");
  }
}
showRelevant();
document.addEventListener("change", showRelevant);
document.querySelector("#editor .errorlist")?.closest(".field")?.querySelector("input, select, textarea")?.focus();

// Rows

document.addEventListener("click", ({ target }) => {
  const rows = target.dataset?.row && target.closest(".rows");
  if (!rows) return;
  const row = target.closest("li");
  const list = rows.querySelector("ol");
  switch (target.dataset.row) {
    case "add":
      list.append(rows.querySelector("template").content.cloneNode(true));
      list.lastElementChild.firstElementChild.focus();
      break;
    case "remove":
      row.remove();
      rows.querySelector("[data-row=add]").focus();
      break;
    // The neighbour moves, so that this button keeps the focus.
    case "up":
      if (row.previousElementSibling) row.after(row.previousElementSibling);
      break;
    case "down":
      if (row.nextElementSibling) row.before(row.nextElementSibling);
  }
  rows.dispatchEvent(new Event("change", { bubbles: true }));
});

// Pickers

const suggestions = Object.assign(document.createElement("datalist"), { id: "suggestions" });
document.body.append(suggestions);
let nextSuggestion;

function suggest({ target: input }) {
  if (!input.dataset?.suggestions) return;
  input.setAttribute("list", suggestions.id);
  clearTimeout(nextSuggestion);
  const mine = (nextSuggestion = setTimeout(async () => {
    const url = `${input.dataset.suggestions}&q=${encodeURIComponent(input.value)}`;
    const { names = [] } = await fetch(url).then((reply) => reply.json()).catch(() => ({}));
    if (mine === nextSuggestion) suggestions.replaceChildren(...names.map((name) => new Option("", name)));
  }, 120));
}
document.addEventListener("focusin", suggest);
document.addEventListener("input", suggest);

function addName(input) {
  const value = input.value.trim();
  if (!value) return;
  let box = [...input.parentElement.querySelectorAll("[type=checkbox]")].find((each) => each.value === value);
  if (!box) {
    box = Object.assign(document.createElement("input"), { type: "checkbox", name: input.name, value });
    input.insertAdjacentElement("beforebegin", document.createElement("label")).append(box, value);
  }
  box.checked = true;
  input.value = "";
}
document.addEventListener("input", ({ target, inputType }) => {
  // Choosing a suggestion is not typing.
  if (target.matches("[data-adds]") && (inputType ?? "insertReplacementText") === "insertReplacementText") addName(target);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.target.matches("[data-adds]")) return;
  event.preventDefault();
  addName(event.target);
});

// htmx leaves the page as it was when a request fails, which would pass for the last answer.
for (const failure of ["htmx:responseError", "htmx:sendError"]) {
  document.addEventListener(failure, ({ detail }) => {
    if (!detail.target?.matches("#trial, #prices, #found")) return;
    const textContent = "This could not be loaded. Reload the page and try again.";
    detail.target.replaceChildren(Object.assign(document.createElement("p"), { className: "notice error", textContent }));
  });
}
