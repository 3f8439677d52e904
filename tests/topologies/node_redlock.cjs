// Takes a lock as the Node backend does, says how that went, and frees it on SIGTERM.
const Redis = require('ioredis');
const { default: Redlock } = require('redlock');

const [urls, key] = process.argv.slice(2);
const redlock = new Redlock(urls.split(', ').map((url) => new Redis(url)), { retryCount: 0 });

redlock.acquire([key], 120_000).then(
  (lock) => {
    process.on('SIGTERM', () => lock.release().then(() => process.exit(0)));
    console.log('locked');
  },
  (error) => {
    console.log(`refused: ${error.name}`);
    process.exit(0);
  },
);
