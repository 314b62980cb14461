// Conveniences of the editors. Without them every field shows, and rows are added one save at a time.

const CONTROLS = "input:not([type=hidden]), select, textarea";

// A field with a mistake shows whether it applies or not, until the choice that it depends on changes.
function showRelevant({ type, target }) {
  for (const element of (type === "change" ? document : target).querySelectorAll("[data-shown-when]")) {
    const conditions = JSON.parse(element.dataset.shownWhen);
    if (type === "change" && !(target.name in conditions)) continue;
    const part = element.matches(CONTROLS) ? element.closest(".field") : element;
    const { elements } = element.closest("form");
    const applies = Object.entries(conditions).every(([name, values]) => values.includes(elements[name].value));
    part.hidden = !applies && (type === "change" || !part.querySelector(".errorlist"));
  }
}
showRelevant({ target: document });
document.addEventListener("change", showRelevant);
document.addEventListener("htmx:load", showRelevant);

// Rows

let lastRowMark = Date.now();

document.addEventListener("click", ({ target }) => {
  const rows = target.dataset?.row && target.closest(".rows, .nested");
  if (!rows) return;
  const row = target.closest("li, .item");
  switch (target.dataset.row) {
    case "add": {
      const list = rows.querySelector("ol, .items");
      // The names of a spec's fields hold their row's mark.
      const { innerHTML, dataset: { mark } } = target.previousElementSibling;
      list.insertAdjacentHTML("beforeend", mark ? innerHTML.replaceAll(mark, (++lastRowMark).toString(36)) : innerHTML);
      showRelevant({ target: list.lastElementChild });
      list.lastElementChild.querySelector(CONTROLS).focus();
      break;
    }
    case "remove":
      row.remove();
      rows.querySelector(":scope > [data-row=add]").focus();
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
