// Adds and removes a spec's rows, and hides the fields that do not apply.

function hideWhatDoesNotApply() {
  for (const field of document.querySelectorAll("[data-when]")) {
    field.hidden = !field.dataset.is.split(" ").includes(document.getElementById(field.dataset.when).value);
  }
}
hideWhatDoesNotApply();
document.addEventListener("change", hideWhatDoesNotApply);
document.addEventListener("htmx:load", hideWhatDoesNotApply);

let lastRowMark = Date.now();

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-add-row]")) {
    const blank = target.previousElementSibling;
    blank.insertAdjacentHTML("beforebegin", blank.innerHTML.replaceAll(blank.dataset.mark, (++lastRowMark).toString(36)));
    hideWhatDoesNotApply();
    blank.previousElementSibling.querySelector("input:not([type=hidden]), select, textarea").focus();
  } else if (target.matches("[data-remove-row]")) {
    const row = target.parentElement;
    row.parentElement.querySelector(":scope > [data-add-row]").focus();
    row.remove();
  }
});
