// Keeping what is on screen true to the service, and to what was chosen.
import { session } from './session.js';
import { store } from './store.js';
import { useLayoutEffect, useState } from './vendor.js';
import { explain, utc } from './words.js';

/** `data` is the last answer that came, at `readAt`, and outlasts an `error`. A reading is stale while it is being
 * read again on demand.
 * @template T @typedef {{data?: T, readAt?: string, error?: string, isStale?: boolean}} Reading */

const REFRESH_MS = 2000;
/** A reading that is not live is costly, so the pause between its failures doubles up to this. */
const MAX_RETRY_MS = 8000;
const revision = store(0);

/** Has everything on screen read again, as after a change. */
export const readAgain = () => revision.set(revision.get() + 1);

/** Whoever shows a failure thereby says how old the rest is. @param {string} failure @param {string} [readAt] */
const described = (failure, readAt) =>
  `${failure}${readAt ? ` It was last read on ${utc(readAt)}.` : ''} Trying again…`;

/** The answer to `load`. It is given only for the `subject` that it was asked about, so a late or an old one never
 * stands under another heading. Each reading has its own loop, and one that hangs holds up no other.
 * One that is not live stops at its first success.
 * @template T @param {unknown} subject All that `load` depends on. @param {(signal: AbortSignal) => Promise<T>} load
 * @param {{isLive?: boolean, isPublic?: boolean}} [options] @returns {Reading<T>} */
export function useReading(subject, load, { isLive = true, isPublic = false } = {}) {
  const key = JSON.stringify(subject);
  const isAllowed = session.use().standing === 'in' || isPublic;
  const round = revision.use();
  const [answer, setAnswer] = useState(/** @type {Reading<T> & {key?: string, round?: number}} */ ({}));
  useLayoutEffect(() => {
    const stop = new AbortController();
    const { signal } = stop;
    async function keepReading() {
      let pause = REFRESH_MS;
      while (!signal.aborted) {
        const result = await load(signal).then(
          (data) => ({ data, readAt: new Date().toISOString(), error: undefined }),
          (error) => ({ error: explain(error) }),
        );
        if (signal.aborted) return;
        setAnswer((old) => ({ ...(old.key === key && old), key, round, ...result }));
        if (!isLive && !result.error) return;

        do await new Promise((resolve) => setTimeout(resolve, pause));
        while (document.hidden && !signal.aborted);
        if (!isLive) pause = Math.min(2 * pause, MAX_RETRY_MS);
      }
    }
    if (isAllowed) void keepReading();
    return () => stop.abort();
  }, [key, isAllowed, round]);
  if (answer.key !== key) return {};

  const { data, readAt, error } = answer;
  return { data, readAt, error: error && described(error, readAt), isStale: answer.round !== round };
}
