// Keeping what is on screen true to the service, and to what was chosen.
import { session } from './session.js';
import { store } from './store.js';
import { useLayoutEffect, useState } from './vendor.js';
import { explain } from './words.js';

const REFRESH_MS = 2000;
const revision = store(0);

/** Has everything on screen read again, as after a change. */
export const readAgain = () => revision.set(revision.get() + 1);

/** The answer to `load`. It is given only for the `subject` that it was asked about, so a late or an old one never
 * stands under another heading. Each reading has its own loop, and one that hangs holds up no other.
 * @template T @param {unknown} subject All that `load` depends on. @param {(signal: AbortSignal) => Promise<T>} load
 * @param {{isLive?: boolean, isPublic?: boolean}} [options] * @returns {{data?: T, error?: string, isStale?: boolean}} It is stale while it is being read again on demand. */
export function useReading(subject, load, { isLive = true, isPublic = false } = {}) {
  const key = JSON.stringify(subject);
  const isAllowed = session.use().standing === 'in' || isPublic;
  const round = revision.use();
  const [answer, setAnswer] = useState(/** @type {{key?: string, round?: number, data?: T, error?: string}} */ ({}));
  useLayoutEffect(() => {
    const stop = new AbortController();
    const { signal } = stop;
    async function keepReading() {
      do {
        const result = await load(signal).then(
          (data) => ({ data, error: undefined }),
          (error) => ({ error: explain(error) }),
        );
        if (signal.aborted) return;
        setAnswer((old) => ({ ...(old.key === key && old), key, round, ...result }));
        do await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
        while (document.hidden && !signal.aborted);
      } while (isLive && !signal.aborted);
    }
    if (isAllowed) void keepReading();
    return () => stop.abort();
  }, [key, isAllowed, round]);
  return answer.key === key ? { ...answer, isStale: answer.round !== round } : {};
}
