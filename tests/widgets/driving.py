"""A widget used as the browser uses it, by its messages and its parts."""

import html
import json
import re
import threading

import explorer


def post(widget, *command):
    """Returns at once, with the threads that the command started."""
    before = set(threading.enumerate())
    widget._handle_custom_msg({"do": list(command), "request": "test:1", "theme": "light"}, [])
    started = set(threading.enumerate()) - before
    # A library's thread belongs to one of the others, which may not have started it yet.
    return [each for each in started if re.match("explorer: (?!library)", each.name)]


def send(widget, *command):
    """Returns once the command, and any work that it starts, is done."""
    for thread in post(widget, *command):
        thread.join()


def settle(widget):
    while widget._wanting:
        send(widget, "painted")


def text(part):
    return html.unescape(re.sub("<[^>]*>", "", part))


def commands(part, name=None):
    found = (json.loads(html.unescape(each)) for each in re.findall('data-do="(.*?)"', part))
    return [command for command in found if name in (None, command[0])]


def svg(widget):
    return json.loads(widget._graph)["svg"]


def submit(widget, *values):
    send(widget, *commands(widget._dialog)[0], *values)


def titles(widget):
    return [box.title for box in widget.picture().scene.boxes.values()]


def example(name):
    return explorer.explore(explorer.example(name))
