import { expect, onTestFinished, test, vi } from 'vitest';
import { FaultLog } from '../../src/transport/fault-log.ts';

function faultLog() {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const lines = [];
  const { report } = new FaultLog({ warn: (...parts) => lines.push(JSON.stringify(parts)) });
  return { lines, fault: (host, port = 1, text = 'why') => report({ host, port }, 'did wrong', new Error(text)) };
}

test('a host that floods the log silences only itself, for a minute, and the rest are counted', () => {
  const { lines, fault } = faultLog();
  for (let port = 1; port <= 1000; port++) fault('bad', port);
  fault('other');
  expect(lines).toHaveLength(11);
  expect(lines[10]).toContain('other:1 did wrong: why');
  vi.advanceTimersByTime(60_000);
  fault('bad');
  expect(lines.slice(11)).toEqual([expect.stringContaining('990 more'), expect.stringContaining('bad:1')]);
});

test('neither many hosts nor a long error fill the log', () => {
  const { lines, fault } = faultLog();
  for (let host = 0; host < 1000; host++) fault(`host${host}`, 1, 'x'.repeat(10_000));
  expect(lines).toHaveLength(200);
  expect(lines[0].length).toBeLessThan(2100);
});
