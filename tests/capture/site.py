"""A web application for the capture tests, served on this machine. Each control has a colour of its own."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COLOURS = {
    "Save": (200, 0, 0),
    "Shadowed": (0, 160, 0),
    "Framed": (0, 0, 200),
    "Email": (200, 160, 0),
    "Details": (160, 0, 160),
    "Help": (0, 160, 160),
}


def styled(name):
    return f'style="display:inline-block;width:70px;height:26px;border:0;padding:0;background:rgb{COLOURS[name]}"'


def page(controls, above=380, below=700):
    spaces = [f'<div style="height:{height}px"></div>' for height in (above, below)]
    return f'<!doctype html><meta charset="utf-8"><body style="margin:0">{spaces[0]}{controls}{spaces[1]}'


CONTROLS = f"""
<form action="/submitted" method="post" style="display:inline">
  <button {styled("Save")} onclick="fetch('/clicked')">Save</button>
  <input placeholder="Email" {styled("Email")}>
</form>
<span id="host"></span>
<iframe src="/frame" style="width:90px;height:40px;border:4px solid;padding:3px"></iframe>
<span role="tab" {styled("Details")}>Details</span> <a href="/elsewhere" {styled("Help")}>Help</a><br><br>
<button>Twin</button> <button>Twin</button> <button style="visibility:hidden">Hidden</button>
<span style="position:relative"><button>Covered</button><i
 style="position:absolute;inset:-9px;background:#eee"></i></span>
<script>
  host.attachShadow({{mode: "open"}}).innerHTML = `<button {styled("Shadowed")}>Shadowed</button>`;
  setTimeout(() => location.assign("/elsewhere"), 100);
</script>
"""
SAVE = f"<button {styled('Save')}>Save</button>"
PAGES = {
    "/app": page(CONTROLS, 320),
    "/frame": f'<body style="margin:5px"><button {styled("Framed")}>Framed</button>',
    "/empty": page("<p>Only words.</p>"),
    "/private": page(SAVE),
    "/login": page("<button>Sign in</button>"),
    "/new": page(SAVE, 420, 0),
    "/old": page(SAVE, 20, 0),
    "/list": page(f'<div>{SAVE}<div style="height:380px"></div><button {styled("Help")}>Help</button></div>', 20, 0),
    "/fluid": page(f"<style>@media (width < 600px) {{ button {{ margin-top: 80vh }} }}</style>{SAVE}", 0, 0),
    "/rewritten": page(f"{SAVE}<script>history.replaceState(null, '', '/login')</script>"),
    "/rerouted": page(f"{SAVE}<script>location.hash = '#/welcome'</script>"),
    "/replaced": f"<script>location.replace('/new')</script>{page(SAVE)}",
    "/expired": page(f"{SAVE}<script>setTimeout(() => location.replace('/login'), 200)</script>"),
    "/tidied": page(f"{SAVE}<script>history.replaceState(null, '', '?tab=1#top')</script>"),
    "/spinning": page(f"{SAVE}<script>for (;;);</script>"),
}


def busy_page(other):
    """It tries each way to reach its own server, and the one at the address `other`."""
    worker = "`fetch('${home}/worker', {method: 'POST'}); new WebSocket('${socket}/worker-socket')`"
    return page(f"""{SAVE}<img src="/go?{other}/redirected"><img src="{other}/picture"><script>
      const home = location.origin, socket = home.replace("http", "ws");
      new WebSocket(socket + "/socket");
      new WebSocket("{other.replace("http", "ws")}/socket");
      fetch("/read");
      fetch("/write", {{method: "POST"}});
      fetch("/put", {{method: "PUT", keepalive: true}});
      navigator.sendBeacon("/beacon");
      addEventListener("pagehide", () => fetch("/leaving", {{method: "POST", keepalive: true}}));
      new Worker(URL.createObjectURL(new Blob([{worker}])));
    </script>""")


@contextmanager
def served():
    """The site's address, and the list of requests that it gets."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(f"{self.command} {self.path}")
            if self.path == "/hanging":
                return time.sleep(30)
            if self.path.startswith("/go?"):
                self.send_response(302)
                self.send_header("Location", self.path.removeprefix("/go?"))
                return self.end_headers()
            is_stranger = self.path == "/private" and self.headers["Cookie"] != "session=yes"
            self.send_response(302 if is_stranger else 200 if self.path in PAGES else 404)
            self.send_header("Location", "/login")
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(PAGES.get(self.path, "Not here.").encode())

        do_POST = do_PUT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()
