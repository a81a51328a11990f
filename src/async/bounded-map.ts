/** A map that drops its least recently used entry when it is full. */
import { LRUCache } from 'lru-cache';

export function boundedMap<Key extends string, Value extends {}>(maxEntries: number): LRUCache<Key, Value> {
  // With the option `max`, room for every entry would be allocated at once.
  return new LRUCache({ maxSize: maxEntries, sizeCalculation: () => 1 });
}
