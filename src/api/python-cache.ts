/**
 * Python writes bytecode beside the modules that it loads, even in a read-only tree if it runs as root. It checks that
 * bytecode against the sources itself, so client and agent both ignore it when they compare trees.
 */

export function isInPythonCache(path: string): boolean {
  return /(^|\/)__pycache__(\/|$)/.test(path);
}
