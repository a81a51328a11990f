/** Block numbers that fill in roughly from zero upwards. */
export class IndexSet {
  prefix = 0;
  private readonly beyond = new Set<number>();

  get scattered(): number {
    return this.beyond.size;
  }

  has(index: number): boolean {
    return index < this.prefix || this.beyond.has(index);
  }

  add(index: number): void {
    this.beyond.add(index);
    while (this.beyond.delete(this.prefix)) this.prefix++;
  }
}
