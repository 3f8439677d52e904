// State that several parts of the page share.
import { useLayoutEffect, useState } from './vendor.js';

/** @template T @param {T} value */
export function store(value) {
  /** @type {Set<() => void>} */
  const listeners = new Set();
  return {
    get: () => value,
    /** @param {T} next */
    set(next) {
      value = next;
      for (const listener of listeners) listener();
    },
    /** The value, for a component that is drawn again whenever it is set. */
    use() {
      const [, redraw] = useState({});
      useLayoutEffect(() => {
        const listener = () => redraw({});
        listeners.add(listener);
        return () => void listeners.delete(listener);
      }, []);
      return value;
    },
  };
}
