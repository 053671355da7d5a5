import process from "node:process";
import { json } from "node:stream/consumers";
import { URL } from "node:url";

const { url } = /** @type {{ url: string }} */ (await json(process.stdin));
const { host, pathname, searchParams } = new URL(url);
process.stdout.write(JSON.stringify({ host, path: pathname, query: Object.fromEntries(searchParams) }));
