// Live parts are patched in place rather than replaced, so focus, selection and scroll positions survive a refresh.
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, [...fresh.childNodes]);
}

// Children with an id are matched by it, and the rest by position. None that stays is moved, which would blur it.
function morphChildren(parent, children) {
  const wanted = new Set(children.map((child) => child.id));
  const present = new Set([...parent.children].map((child) => child.id));
  let cursor = parent.firstChild;
  const drop = () => {
    const next = cursor.nextSibling;
    cursor.remove();
    cursor = next;
  };
  for (const child of children) {
    const known = child.id && present.has(child.id);
    while (cursor && known && cursor.id !== child.id) drop();
    while (cursor?.id && !wanted.has(cursor.id)) drop();
    if (cursor && (known || (!child.id && !cursor.id && cursor.nodeName === child.nodeName))) {
      const next = cursor.nextSibling;
      morph(cursor, child);
      cursor = next;
    } else {
      parent.insertBefore(child, cursor);
    }
  }
  while (cursor) drop();
}

htmx.defineExtension("morph", {
  handleSwap(style, target, fragment) {
    if (style !== "morph") return false;
    morphChildren(target, [...fragment.childNodes]);
    return [target];
  },
});

document.addEventListener("htmx:beforeRequest", (event) => {
  if ((document.hidden || isSending()) && event.target.matches("[data-live]")) event.preventDefault();
});

// Filters go into the address, which stays short and shareable without the empty ones.
document.addEventListener("htmx:configRequest", ({ detail }) => {
  if (detail.verb !== "get") return;
  for (const [name, value] of [...detail.formData]) if (value === "") detail.formData.delete(name);
});

// A page that is left open must not pass off old figures as current.
document.addEventListener("htmx:afterRequest", (event) => {
  if (event.target.matches("[data-live]")) document.getElementById("stale").hidden = Boolean(event.detail.successful);
});

// The server acts once on a form that is sent twice. Not sending it twice also spares the first answer, which the
// browser would drop. A person who stops the page loading can send it again after a while.
const RESEND_AFTER_MS = 5000;
let sentAt = -Infinity;
const isSending = () => performance.now() - sentAt < RESEND_AFTER_MS;

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (isSending() || isTooLarge(form)) return event.preventDefault();
  sentAt = performance.now();
});

// The server cannot read such a form, and so could not give it back.
function isTooLarge(form) {
  const size = new URLSearchParams(new FormData(form)).toString().replaceAll("%0A", "%0D%0A").length;
  document.getElementById("too-large").hidden = size <= 2 ** 20;
  return size > 2 ** 20;
}

window.addEventListener("pageshow", () => (sentAt = -Infinity));

// When the session has ended, a live part reloads its page, which leads to signing in. A page with a form stays.
const showSignedOut = (isSignedOut) => (document.getElementById("signed-out").hidden = !isSignedOut);
document.addEventListener("sessionEnded", () => showSignedOut(true));
document.addEventListener("htmx:beforeOnLoad", (event) => {
  const { xhr } = event.detail;
  if (!xhr.getResponseHeader("HX-Refresh")) return xhr.status === 200 && showSignedOut(false);
  if (!document.querySelector("form[method=post] :is(textarea, select, input:not([type=hidden]))")) return;
  event.preventDefault();
  showSignedOut(true);
});

// To sign in, in any tab, changes the CSRF token. The form's key still stops it from being sent for another person.
function renewCsrfToken(data) {
  const token = document.cookie.match(/(?:^|; )csrftoken=(\w+)/)?.[1];
  if (token && data.has("form_key")) data.set("csrfmiddlewaretoken", token);
}
document.addEventListener("formdata", ({ formData }) => renewCsrfToken(formData));
document.addEventListener("htmx:configRequest", ({ detail }) => renewCsrfToken(detail.formData));

// A form outlives what htmx sends from it. To press a button again after its answer has come is a new act.
const answers = new WeakMap();
document.addEventListener("htmx:configRequest", ({ detail }) => {
  if (detail.verb === "post") detail.formData.set("form_round", answers.get(detail.elt) ?? 0);
});
document.addEventListener("htmx:afterRequest", ({ detail }) => {
  if (detail.successful) answers.set(detail.elt, (answers.get(detail.elt) ?? 0) + 1);
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-add-row]");
  if (!button) return;
  const rows = document.getElementById(button.dataset.addRow);
  const row = rows.appendChild(rows.lastElementChild.cloneNode(true));
  clear(row);
  row.querySelector("input").focus();
});

// The only row is emptied instead, since new ones are copies of the last.
document.addEventListener("click", (event) => {
  const row = event.target.closest("[data-remove-row]")?.closest("[data-row]");
  if (!row) return;
  const rows = row.parentElement;
  if (rows.children.length > 1) row.remove();
  else clear(row);
  rows.dispatchEvent(new Event("input", { bubbles: true }));
  document.querySelector(`[data-add-row="${rows.id}"]`).focus();
});

function clear(row) {
  for (const control of row.querySelectorAll("input, select, textarea")) {
    control.value = "";
    control.removeAttribute("aria-invalid");
  }
}

document.addEventListener("change", ({ target }) => {
  if (!target.dataset.chooseAll) return;
  for (const box of target.form.querySelectorAll(`[name=${target.dataset.chooseAll}]`)) box.checked = target.checked;
});

document.querySelector(".side nav [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
document.querySelector("[aria-invalid=true]")?.focus();
