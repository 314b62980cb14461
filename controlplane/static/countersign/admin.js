// A wide list with no link in it could otherwise not be scrolled from the keyboard.
document.addEventListener("DOMContentLoaded", () => {
  document.querySelector("div:has(> #result_list)")?.setAttribute("tabindex", "0");
});
