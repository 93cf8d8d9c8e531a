"""An endpoint that prints each event's type and its object's name."""

from aiohttp import web


async def receive(request: web.Request) -> web.Response:
    name = (await request.json())["metadata"]["name"]
    print(request.headers["X-Kubernetes-Event-Type"], name)
    return web.Response()


app = web.Application()
app.router.add_post("/", receive)
web.run_app(app, port=8080)
