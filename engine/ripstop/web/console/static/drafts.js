// What is typed or ticked is kept in this tab until it is stored with a decision, or the person discards it.
//
// A control's name holds its card's id, and a field's key holds the revision too, so an edit returns only to the very
// call for which it was typed. A draft with no control to return to is shown as text.
"use strict";

// Another person may log in in this tab, with no logout before.
const OWNER = document.body.dataset.viewer ?? "link";
const DRAFT = `ripstop ${OWNER} draft `, TICK = `ripstop ${OWNER} tick `;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};

const controls = () => all("form [data-given]");
const cardOf = (control) => control.name.split(".")[1];
const isChanged = (control) => control.value !== control.dataset.given;
const keyOf = (control) => `${DRAFT}${control.name} ${control.name.startsWith("field.") && control.form.elements.revision?.value || ""}`;
const draftsOf = (card = "") => stored.entries(DRAFT).filter(([, draft]) => draft.card.startsWith(card));
const ownCard = document.querySelector("[data-card]")?.dataset;

function keep(control) {
  if (!isChanged(control)) return stored.remove(keyOf(control));
  const { title, address } = ownCard;
  stored.set(keyOf(control), { card: cardOf(control), label: control.dataset.label, value: control.value, title, address });
}

// The server says which cards have this person's own decision, and whether it shows what it has refused.
function restoreDrafts() {
  for (const { dataset } of all("[data-decided]")) {
    for (const [key, draft] of draftsOf(dataset.decided)) if (draft.isSent) stored.remove(key);
  }
  for (const control of controls()) {
    const draft = stored.get(keyOf(control));
    if (draft) keep(Object.assign(control, { value: draft.value }));
  }
  if (!document.querySelector("[data-told]")) return;
  for (const [key, draft] of draftsOf(ownCard.card)) if (draft.isSent) stored.remove(key);
}

function discardButton(drafts) {
  const onclick = () => {
    for (const [key] of drafts) stored.remove(key);
    showLeftovers();
  };
  return make("button", { type: "button", className: "plain", onclick }, "Discard");
}

function showLeftovers() {
  const note = document.getElementById("leftovers");
  if (!note) return;
  const lines = ownCard ? leftoversOfCard() : leftoversOfOtherCards();
  note.replaceChildren(...lines);
  note.hidden = !lines.length;
}

function leftoversOfCard() {
  const inForm = new Set(controls().map(keyOf));
  const drafts = draftsOf(ownCard.card).filter(([key, draft]) => !inForm.has(key) && !(draft.isSent && "inReview" in ownCard));
  if (!drafts.length) return [];
  const typed = drafts.map(([, { label, value }]) => make("p", {}, `${label} `, make("span", { className: "value" }, value || "(empty)")));
  return [make("p", {}, "You had typed this. It was not stored, and will not be sent:"), ...typed, discardButton(drafts)];
}

// A card that someone else has decided has no row to mark.
function leftoversOfOtherCards() {
  const drafts = draftsOf().filter(([, it]) => it.address && !it.isSent && !document.querySelector(`[id="${it.card}"] .unsent`));
  if (!drafts.length) return [];
  const titles = new Map(drafts.map(([, { address, title }]) => [address, title]));
  const links = [...titles].map(([href, title]) => make("p", {}, make("a", { href }, title)));
  return [make("p", {}, "You had typed something on these cards, and did not send it:"), ...links, discardButton(drafts)];
}

function markRows() {
  const cards = new Set(draftsOf().map(([, draft]) => draft.card));
  for (const mark of all(".unsent")) mark.remove();
  for (const row of all(".calls > li[id]").filter((row) => cards.has(row.id))) {
    row.querySelector(".about").prepend(make("span", { className: "badge bad unsent" }, "typed, not sent"));
  }
}

// Nothing that will be sent may be out of sight.
function unfoldChanges() {
  for (const control of controls().filter(isChanged)) {
    for (let fold = control.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  }
}

// Wherever the card shows a value that is being edited, the old one is struck out and the new one follows it.
function showEdits() {
  const button = document.querySelector("[data-edited]");
  if (!button) return;
  const fields = all("[data-path]", button.form);
  const typedAt = (path) => fields.filter((it) => it.dataset.path === path).map((it) => it.value).join(" ").trim() || "(empty)";
  const edited = [...new Set(fields.filter(isChanged).map((control) => control.dataset.path))];
  for (const old of all("article ins")) old.remove();
  for (const value of all("article [data-argument]")) {
    const path = value.dataset.argument, isPart = edited.some((whole) => path.startsWith(`${whole}.`));
    const members = edited.filter((it) => it.startsWith(`${path}.`)).map((it) => `${it.slice(path.length + 1)} → ${typedAt(it)}`);
    const news = edited.includes(path) ? [typedAt(path)] : isPart ? ["(see your edit)"] : members;
    value.classList.toggle("replaced", edited.includes(path) || isPart);
    value.after(...news.map((text) => make("ins", {}, text)));
  }
  button.dataset.plain ??= button.textContent;
  button.textContent = edited.length ? button.dataset.edited : button.dataset.plain;
}

const boxes = () => all(".pick input");
const keepTick = (box) => stored.set(TICK + cardOf(box), box.checked && box.value);

function restoreTicks() {
  for (const { dataset } of all("[data-untick]")) stored.remove(TICK + dataset.untick);
  for (const box of boxes()) {
    const revision = stored.get(TICK + cardOf(box));
    if (revision !== null) box.checked = revision === box.value;
  }
}

// Ticks from other pages and filters are a part of the selection, and the bar says so.
function showSelection() {
  const elsewhere = document.getElementById("elsewhere");
  if (!elsewhere) return;
  const here = new Set(boxes().map((box) => TICK + cardOf(box)));
  const others = stored.entries(TICK).filter(([key, revision]) => revision && !here.has(key));
  const onclick = () => {
    for (const [key] of others) stored.remove(key);
    showSelection();
  };
  elsewhere.hidden = !others.length;
  elsewhere.replaceChildren(
    `${others.length} ticked on other pages. `,
    make("button", { type: "button", className: "plain", onclick }, `Untick ${others.length === 1 ? "it" : "those"}`),
    ...others.map(([key, value]) => make("input", { type: "checkbox", name: `pick.${key.slice(TICK.length)}`, value, checked: true, hidden: true })),
  );
  const count = boxes().filter((box) => box.checked).length, link = document.getElementById("all");
  document.getElementById("selected").textContent = `${count + others.length} selected`;
  if (!link) return;
  link.dataset.plain ??= link.textContent;
  link.textContent = count === boxes().length ? "Select none" : link.dataset.plain;
}

function showForms() {
  unfoldChanges();
  showEdits();
  showSelection();
}

function restore() {
  restoreDrafts();
  restoreTicks();
  markRows();
  showLeftovers();
  showForms();
}

document.getElementById("all")?.addEventListener("click", (event) => {
  event.preventDefault();
  const checked = !boxes().every((box) => box.checked);
  for (const box of boxes()) keepTick(Object.assign(box, { checked }));
  showSelection();
});

for (const type of ["input", "change"]) {
  document.addEventListener(type, ({ target }) => {
    if (target.matches("[data-given]")) keep(target);
    else if (target.matches(".pick input")) keepTick(target);
    showForms();
  });
}

// A fold that holds a change stays open.
document.addEventListener("toggle", unfoldChanges, true);

document.addEventListener("submit", ({ target: form, defaultPrevented }) => {
  if (defaultPrevented || form.method !== "post") return;
  if (form.action.endsWith("/logout")) return stored.clear("ripstop ");
  if (ownCard) for (const [key, draft] of draftsOf(ownCard.card)) stored.set(key, { ...draft, isSent: true });
});

// A selection leaves out the calls on whose cards something is typed, since it would decide them without that.
document.addEventListener("formdata", ({ formData }) => {
  for (const [, { card }] of draftsOf()) if (formData.has(`pick.${card}`)) formData.set(`unsent.${card}`, "");
});

if (document.querySelector("[data-selection-ends]")) stored.clear(TICK);
controls().filter(isChanged).forEach(keep); // typed before this script ran, or sent back by a refusal
restore();
addEventListener("pageshow", restore); // by now the browser has put back what it remembers of the form
