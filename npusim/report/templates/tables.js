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

// A search box keeps the rows of the table after it that have all its words, and counts them. A name may be pasted
// from anywhere on the page, so brackets, commas and the dots of a shortened name mean nothing.
for (const box of document.querySelectorAll("input[type=search]")) {
  const rows = [...box.nextElementSibling.querySelector("tbody").rows], count = document.createElement("output");
  const plain = text => text.toLowerCase().replace(/\s*=\s*/g, "=").replace(/(?<=\d),(?=\d)/g, "");
  const texts = rows.map(row => plain([row.dataset.names, row.title, ...[...row.cells].map(cell => cell.textContent)].join(" ")));
  // #1 is not #12, and size=64 is not size=640.
  const pattern = word => new RegExp(word.replace(/[^\w]/g, "\\$&") + (/[#=].*\d$/.test(word) ? "(?![\\d.])" : ""));
  const filter = () => {
    const words = plain(box.value).split(/[\s,()]+|\.\.\./).filter(Boolean).map(pattern);
    rows.forEach((row, index) => { row.hidden = !words.every(word => word.test(texts[index])); });
    const all = rows.length.toLocaleString("en"), shown = rows.filter(row => !row.hidden).length.toLocaleString("en");
    count.value = `${words.length ? `${shown} of ` : ""}${all} ${rows.length === 1 ? "row" : "rows"}`;
  };
  box.after(count);
  box.addEventListener("input", filter);
  filter();
}
