/**
 * One number for each row of a table. What every block touches is kept in columns: as objects scattered among 2,600
 * agents, the same numbers made a run ten times as slow.
 */
export class Column {
  private values = new Float64Array(256);
  private length = 0;

  get(row: number): number {
    return this.values[row] as number;
  }

  set(row: number, value: number): void {
    this.values[row] = value;
  }

  /** Returns the new row. */
  push(value: number): number {
    if (this.length === this.values.length) this.grow();
    this.values[this.length] = value;
    return this.length++;
  }

  /** Returns the new value. */
  add(row: number, amount: number): number {
    const value = this.get(row) + amount;
    this.values[row] = value;
    return value;
  }

  private grow(): void {
    const values = new Float64Array(2 * this.values.length);
    values.set(this.values);
    this.values = values;
  }
}

/** Adds a row to the columns, and returns its number. What is not given is 0. */
export function insert<Name extends string>(
  columns: Record<Name, Column>,
  values: Partial<Record<Name, number>>,
): number {
  let row = 0;
  for (const name in columns) row = columns[name].push(values[name] ?? 0);
  return row;
}
