// A loopback TCP proxy that delays each direction. Usage: node delay-proxy.mjs SERVER_PORT MILLISECONDS
// It prints its own port, and ends when its standard input closes.
import { connect, createServer } from 'node:net';

const [serverPort, delay] = process.argv.slice(2).map(Number);

/** Timers of equal length fire in order. @param {import('node:net').Socket} from @param {import('node:net').Socket} to */
function relay(from, to) {
  from.setNoDelay();
  from.on('data', (bytes) => setTimeout(() => to.write(bytes), delay));
  from.on('close', () => setTimeout(() => to.destroy(), delay)).on('error', () => {});
}

const proxy = createServer((client) => {
  const server = connect(serverPort, '127.0.0.1');
  relay(client, server);
  relay(server, client);
}).listen(0, '127.0.0.1', () => console.log(proxy.address().port));
process.stdin.on('end', () => process.exit()).resume();
