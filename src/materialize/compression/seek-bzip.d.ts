/** Declares the part of seek-bzip that is used, since the package has no types. */

declare module 'seek-bzip' {
  interface Input {
    readByte(): number;
    read(into: Uint8Array, offset: number, length: number): number;
  }
  const bunzip: { decode(input: Input, output: { writeByte(byte: number): void }): void };
  export default bunzip;
}
