// A click on a heading sorts its table: figures largest first, text from A, and a second click turns it round.
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement, table = heading.closest("table");
    const numeric = heading.classList.contains("number");
    const ascending = heading.ariaSort ? heading.ariaSort === "descending" : !numeric;
    for (const other of table.tHead.rows[0].cells) other.ariaSort = null;
    heading.ariaSort = ascending ? "ascending" : "descending";
    const key = row => row.cells[heading.cellIndex]?.dataset.key ?? row.cells[heading.cellIndex]?.textContent ?? "";
    const order = numeric ? (a, b) => (+a || 0) - (+b || 0) : new Intl.Collator("en", { numeric: true }).compare;
    const rows = [...table.tBodies[0].rows].sort((a, b) => order(key(a), key(b)) * (ascending ? 1 : -1));
    table.tBodies[0].append(...rows);
  });
}

// A search box hides the rows of the table after it that lack its text, whole names included.
for (const box of document.querySelectorAll("input[type=search]")) {
  box.addEventListener("input", () => {
    for (const row of box.nextElementSibling.querySelector("tbody").rows) {
      row.hidden = !(row.textContent + row.title).toLowerCase().includes(box.value.toLowerCase());
    }
  });
}
