// A click on a heading sorts by it, and another reverses. Cells with no number stay last.
for (const heading of document.querySelectorAll(".sortable thead th")) {
  heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const compare = (first, second) => {
      const cells = [first, second].map((row) => row.cells[heading.cellIndex]);
      if (!heading.classList.contains("n")) {
        return sign * cells[0].textContent.localeCompare(cells[1].textContent);
      }
      const [a, b] = cells.map((cell) => Number(cell.dataset.value));
      return isNaN(a) || isNaN(b) ? isNaN(a) - isNaN(b) : sign * (a - b);
    };
    const body = heading.closest("table").tBodies[0];
    body.append(...[...body.rows].sort(compare));
  });
}
