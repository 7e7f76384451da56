"use strict";
for (const filters of document.querySelectorAll(".filters")) {
  const items = [...filters.parentElement.querySelectorAll("[data-kind]")];
  const buttons = [...filters.querySelectorAll("button")];
  const search = filters.querySelector("input");
  const pressed = (button) => button.getAttribute("aria-pressed") === "true";
  let texts;
  const apply = () => {
    const kinds = buttons.filter(pressed).map((button) => button.value);
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    texts ??= items.map((item) => item.textContent.toLowerCase());
    items.forEach((item, index) => {
      const ofKind = kinds.length === 0 || kinds.includes(item.dataset.kind);
      item.hidden = !(ofKind && words.every((word) => texts[index].includes(word)));
    });
    const shown = items.filter((item) => !item.hidden).length;
    filters.querySelector("output").value = shown < items.length ? `${shown} of ${items.length}` : "";
  };
  for (const button of buttons) {
    button.addEventListener("click", () => {
      button.setAttribute("aria-pressed", String(!pressed(button)));
      apply();
    });
  }
  search.addEventListener("input", apply);
  filters.hidden = false;
}

// A link to a finding has to work even when the finding is folded or filtered out.
function reveal(hash) {
  const finding = document.getElementById(hash.slice(1));
  if (!(finding instanceof HTMLDetailsElement)) return;
  finding.hidden = false;
  finding.open = true;
  finding.scrollIntoView();
  finding.querySelector("summary").focus();
}
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#finding-"]');
  if (!link) return;
  event.preventDefault();
  history.pushState(null, "", link.hash);
  reveal(link.hash);
});
reveal(location.hash);
