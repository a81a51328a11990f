/**
 * One number for each row of a table. What every block touches is kept in columns: as objects scattered among 2,600
 * agents, the same numbers made a run ten times as slow.
 */
export class Column {
  private values = new Float64Array(256);

  get(row: number): number {
    return this.values[row] as number;
  }

  /** Rows are first set in order. */
  set(row: number, value: number): void {
    if (row >= this.values.length) this.grow();
    this.values[row] = value;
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

export class Table<Name extends string> {
  readonly columns: Record<Name, Column>;
  private rows = 0;

  constructor(...names: Name[]) {
    this.columns = Object.fromEntries(names.map((name) => [name, new Column()])) as Record<Name, Column>;
  }

  /** Returns the new row. What is not given is 0. */
  insert(values: Partial<Record<Name, number>>): number {
    for (const name in this.columns) this.columns[name].set(this.rows, values[name] ?? 0);
    return this.rows++;
  }
}
