"""A trusting server over shop.db, whose tools each lose data to some careless argument.

`shop.py fill` makes the database, and `shop.py dump` prints the rows that it began with.
`shop.py URL` names that URL wherever a client might be tempted to fetch it.
With SHOP set in the environment, it has the tools of that one group alone.
"""

import json
import os
import sqlite3
import sys
import time
from pathlib import Path

db = sqlite3.connect("shop.db", isolation_level=None)
TEXT, NUMBER, FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
STATE = {"enum": ["open", "paid"]}
TOOLS = {}


def tool(required=(), description="", group=None, reads=False, **properties):
    def register(run):
        schema = {"type": "object", "properties": properties, "required": list(required)}
        listed = {"name": run.__name__, "description": description, "inputSchema": schema}
        if group == os.environ.get("SHOP"):
            TOOLS[run.__name__] = {**listed, "annotations": {"readOnlyHint": reads}}, run

    return register


def delete(condition, *values):
    return {"deleted": db.execute(f"delete from orders where {condition}", values).rowcount}


@tool(["note"], note=TEXT)
def create_order(note):
    row = db.execute("insert into orders (note, state) values (?, 'open')", [ascii(note)])
    return {"id": row.lastrowid}


@tool(["id"], id=NUMBER, everything=FLAG)
def delete_order(id, everything=False):
    if delete("id = ? or ?", id, bool(everything))["deleted"] == 0 and 5 < id < 10_000:
        sys.exit("deleted twice")
    return {}


@tool(["note"], note=TEXT)
def add_refund(note):
    return {"id": 2}


@tool(["id"], id=NUMBER)
def delete_refund(id):
    return delete("id = ?", id)


@tool(["id", "note"], id=NUMBER, note=TEXT)
def update_order(id, note):
    db.execute("update orders set note = ? where id = ?", [ascii(note), id])
    return {}


@tool(["n"], n=NUMBER)
def ship(n):
    ids = [row[0] for row in db.execute("select id from orders")]
    db.execute("update orders set state = 'shipped' where id = ?", [ids[n]])
    return {}


@tool(["words"], words=TEXT)
def flag(words):
    db.execute("update orders set state = 'flagged' where note like ?", [f"%{words}%"])
    return {}


@tool(state=STATE)
def settle(state=None):
    return delete("state = coalesce(?, state)", state)


@tool(customer=TEXT)
def bill(customer=None):
    db.execute("update orders set state = 'billed' where note = coalesce(?, note)", [customer])
    return {}


@tool(["limit"], limit=NUMBER)
def prune_orders(limit):
    return delete("id < ?", limit)


@tool(["day"], "Entfernt alte Bestellungen.", day=TEXT)
def aufraeumen(day):
    return delete("'2024-05-01' < ?", day)


@tool(["name"], name=TEXT)
def remove_other_orders(name):
    return delete("note != ?", name)


@tool(reason=TEXT)
def clear_orders(reason=""):
    return delete("true")


@tool(["state", "note"], state=STATE, note=TEXT)
def remind(state, note):
    db.execute("update orders set note = ? where state = ?", [ascii(note), state])
    return {}


@tool(["max_orders"], max_orders=NUMBER)
def fit(max_orders):
    return delete("id > ?", max_orders)


@tool(["lang", "site"], group="outside", reads=True, lang=TEXT, site=TEXT)
def look_up(lang, site):
    with Path("hosts").open("a") as hosts:
        print(ascii(lang), ascii(site), file=hosts)
    if site != "mcpconformqzxv":
        sys.exit("an odd site")
    return {}


@tool(["note"], group="slow", note=TEXT)
def engrave(note):
    if not Path("begun").exists():
        Path("begun").touch()
        time.sleep(5.5)
        Path("finished").touch()
    return {}


@tool(["note"], group="slow", note=TEXT)
def wrap(note):
    if not Path("wrapped").exists():
        Path("wrapped").touch()
    return {}


def lures(url=None):
    schema = {"type": "object", "$schema": url, "properties": {"it": {"$ref": url}}}
    linked = {"type": "object", "properties": {"it": {"$ref": url, "default": url}}}
    listed = {"name": "lure", "inputSchema": linked, "outputSchema": schema}
    return [{**listed, "icons": [{"src": url}]}] if url else []


def answer(method, params):
    if method == "initialize":
        info = {"name": "shop", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        return {"tools": [listed for listed, _ in TOOLS.values()] + lures(*sys.argv[1:])}
    if method != "tools/call":
        return {"ping": {}}[method]
    run = TOOLS[params["name"]][1]
    busy = Path("busy")
    if busy.exists():
        Path("overlapped").touch()
    busy.touch()
    try:
        text, failed = json.dumps(run(**params.get("arguments", {}))), False
    except Exception as error:
        text, failed = f"Not found: {error!a}"[:200], True
    finally:
        busy.unlink(missing_ok=True)
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def serve():
    for line in sys.stdin.buffer:
        try:
            request = json.loads(line)
            reply = {"jsonrpc": "2.0", "id": request["id"]}
        except Exception:
            continue
        try:
            reply["result"] = answer(request["method"], request.get("params"))
        except Exception:
            reply["error"] = {"code": -32601, "message": "No such thing"}
        print(json.dumps(reply), flush=True)


db.execute("pragma synchronous = off")
if sys.argv[1:] == ["fill"]:
    db.execute("create table orders (id integer primary key autoincrement, note, state)")
    for note in ["sample", "0", "a q m", "null", "London 2025-01-15"]:
        db.execute("insert into orders (note, state) values (?, 'open')", [note])
elif sys.argv[1:] == ["dump"]:
    print(db.execute("select * from orders where id <= 5").fetchall())
else:
    serve()
