// Asking the server.

/** Charts wait their turn, so that they leave the browser a connection for the other questions. */
let charts = Promise.resolve();

async function post(topic, question) {
  try {
    const body = JSON.stringify(question);
    const response = await fetch(`./ask/${topic}`, { method: "POST", body });
    if (response.ok || response.status === 400) return await response.json();
    return { error: `The viewer answered ${response.status}: ${await response.text()}` };
  } catch {
    return { error: "The viewer does not answer.", offline: true };
  }
}

export function askServer(topic, question) {
  if (topic !== "chart") return post(topic, question);
  charts = charts.then(() => post(topic, question));
  return charts;
}
