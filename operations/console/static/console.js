// Conveniences only: every page works without this file.
"use strict";

const each = (selector, act) => document.querySelectorAll(selector).forEach(act);

each("[data-copy]", (button) => {
  const text = document.getElementById(button.dataset.copy);
  button.hidden = false;
  button.onclick = async () => {
    getSelection().selectAllChildren(text); // plain HTTP gets no clipboard, except on localhost
    await navigator.clipboard?.writeText(text.textContent);
    button.textContent = navigator.clipboard ? "Copied" : "Selected";
  };
});

each("[data-if]", (part) => {
  const choice = document.getElementById(part.dataset.if);
  const follow = () => (part.hidden = !part.dataset.is.split(" ").includes(choice.value));
  choice.addEventListener("change", follow);
  follow();
});

each("[data-all]", (all) => {
  all.hidden = false;
  all.onchange = () => each(`[name=${all.dataset.all}]`, (box) => (box.checked = all.checked));
});

each("[data-slug]", (name) => {
  const title = document.getElementById(name.dataset.slug);
  let suggested = "";
  title.oninput = () => {
    if (name.value !== suggested) return;
    const words = title.value.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
    name.value = suggested = (words.match(/[a-z0-9]+/g) ?? []).join("-").slice(0, 64);
  };
});

each("[data-live]", (live) =>
  setInterval(async () => {
    if (document.hidden || live.contains(document.activeElement)) return;
    const response = await fetch(location.href).catch(() => null);
    live.classList.toggle("stale", !response);
    if (!response) return;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.querySelector("[data-live]");
    if (fresh) live.replaceChildren(...fresh.children);
    else location.reload();
  }, 10_000),
);
