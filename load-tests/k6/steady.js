// Steady releases of distinct escrows, at RATE a second.
import { check } from 'k6';
import { DURATION, THRESHOLDS, fund, release, wasReleasedOnce } from './api.js';

export const options = {
  scenarios: {
    steady: { executor: 'constant-arrival-rate', rate: Number(__ENV.RATE ?? 50), duration: DURATION, preAllocatedVUs: 50, maxVUs: 200 },
  },
  thresholds: THRESHOLDS,
};

export default function () {
  const { _id } = fund();
  const [first, second] = [...release([_id]), ...release([_id])];
  check(null, {
    'the release succeeds': () => first.status === 200,
    'a second one is refused': () => second.json('code') === 'already_released',
    'it is stored once': () => wasReleasedOnce(_id, [first, second]),
  });
}
