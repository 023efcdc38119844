// The lines of one chart, put together from the parts that the server sends.

const keyOf = ({ role, name }) => `${role}:${name}`;

function decoded(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let place = 0; place < bytes.length; place++) bytes[place] = characters.charCodeAt(place);
  return new Float64Array(bytes.buffer);
}

/** A chart's lines. Each has a `role`, a `name`, a `count` of runs, and `points`, `width` a row. */
export class Traces {
  #byKey = new Map();

  get all() {
    return [...this.#byKey.values()];
  }

  /** What the server needs to know, to leave out the points that are here. */
  get known() {
    return Object.fromEntries(this.all.map((trace) => [keyOf(trace), trace.token]));
  }

  /** Points after the first `keep` go, and so does a line that is not sent: that is a rewind. */
  take(sent) {
    const joined = ({ keep, more, ...trace }) => {
      const [old, added] = [this.#byKey.get(keyOf(trace))?.points, decoded(more)];
      const points = new Float64Array(keep * trace.width + added.length);
      if (keep) points.set(old.subarray(0, keep * trace.width));
      points.set(added, keep * trace.width);
      return [keyOf(trace), { ...trace, points }];
    };
    this.#byKey = new Map(sent.map(joined));
  }
}

/** 0 is x, 1 is y, and 2 and 3 are the band's low and high. */
export function column({ points, width }, place) {
  const values = new Array(points.length / width);
  for (let row = 0; row < values.length; row++) values[row] = points[row * width + place];
  return values;
}
