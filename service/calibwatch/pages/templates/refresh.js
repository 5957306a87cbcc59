// Reloading would drop the reader's selection and focus, so each part of the page is replaced on its own.
const note = document.querySelector("#freshness"), usual = note.textContent;
const address = location.origin + location.pathname;
let shownAt = new Date();

// Only the browser knows the address that a proxy serves this page at. It goes into a shell, so it must be plain.
function showAddress(root) {
  if (/^[\w:/.~%-]+$/.test(address))
    for (const each of root.querySelectorAll(".address")) each.textContent = address.replace(/\/$/, "");
}

function isInUse(part) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(part, true)) return "selected";
  const edited = [...part.querySelectorAll("input")].some(each => each.value !== each.defaultValue);
  return part.querySelector("input:focus") || edited ? "typed in" : "";
}

function replace(main, fresh) {
  const link = document.activeElement.closest("main a, main button"), owner = link?.closest("main > *").id;
  const links = () => [...(document.getElementById(owner)?.querySelectorAll("a, button") ?? [])];
  const place = links().indexOf(link);
  const old = new Map([...main.children].map(part => [part.id, part]));
  const parts = [...fresh.children].map(part => {
    const own = old.get(part.id);
    return own && (own.isEqualNode(part) || isInUse(own)) ? own : part;
  });
  for (const part of old.values()) if (!parts.includes(part)) part.remove();
  parts.forEach((part, at) => main.children[at] === part || main.insertBefore(part, main.children[at] ?? null));
  if (link && !link.isConnected) {
    const same = links().find(each => each.href === link.href && each.textContent === link.textContent);
    (same ?? links()[place])?.focus({ preventScroll: true });
  }
  return parts.some(part => isInUse(part) === "selected");
}

async function refresh() {
  try {
    const answer = await fetch(address + location.search, { signal: AbortSignal.timeout(30000) });
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
    showAddress(fresh);
    const isHeld = replace(document.querySelector("main"), fresh.querySelector("main"));
    [document.title, shownAt, note.className] = [fresh.title, new Date(), "soft"];
    note.textContent = isHeld ? "The part with your selection is not being refreshed" : usual;
  } catch {
    note.className = "badge drifting";
    note.textContent = `No answer: this is as of ${shownAt.toISOString().slice(11, 19)} UTC`;
  }
  setTimeout(refresh, 1000 * note.dataset.seconds);
}

showAddress(document);
setTimeout(refresh, 1000 * note.dataset.seconds);
