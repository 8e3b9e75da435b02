// Keeps the page of a running sweep up to date. `written` is the status when the page was written.

const POLL_MILLISECONDS = 2000;
const BUSY_MILLISECONDS = 3000; // a reload waits this long after a key or a click
let latest = written;
let touched = 0;

function inWords(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

// store/status.js calls this.
function showStatus(status) {
  latest = status;
  const isNewer = status.drawn && status.drawn !== written.drawn;
  // A page from `gridtrain report` has no name. It gives way only to a later one of the run's own.
  if (isNewer && !written.drawn && document.getElementById("data") && status.until)
    written.drawn = status.drawn;
  else if (isNewer && Date.now() - touched > BUSY_MILLISECONDS) location.reload();
}

function drawStatus() {
  const isRunning = latest.until === null || Date.now() < 1000 * latest.until;
  document.getElementById("running").hidden = !isRunning;
  document.getElementById("interrupted").hidden = isRunning;
  document.querySelector(".badge").textContent = isRunning ? "running" : "interrupted";
  if (latest.until === null) return; // it has ended, and its last page is about to be loaded
  const left = latest.left === null ? "" : `, about ${inWords(latest.left)} left`;
  document.getElementById("share").value = latest.share;
  document.getElementById("pace").textContent = `${Math.floor(100 * latest.share)}% done${left}`;
}

function poll() {
  const script = document.createElement("script");
  script.src = `store/status.js?${Date.now()}`;
  script.onload = script.onerror = () => {
    script.remove();
    drawStatus();
    setTimeout(poll, POLL_MILLISECONDS);
  };
  document.head.append(script);
}

for (const event of ["keydown", "pointerdown", "wheel"])
  addEventListener(event, () => (touched = Date.now()), { passive: true });
drawStatus();
poll();
