"""One libtorrent peer. It takes each step on a line from standard input, and answers with a line when it is done.

usage: libtorrent_peer.py seed|leech TORRENT FILE HOST:PORT TUNING_JSON [PEER_HOST:PORT...]
"""

import json
import os
import sys
import time

import libtorrent as lt

role, torrent_path, file_path, listen, tuning_json, *peers = sys.argv[1:]
directory = os.path.dirname(file_path)
tuning = json.loads(tuning_json)
piece_bytes = tuning.pop("piece_bytes")
sequential = tuning.pop("sequential")
super_seeding = tuning.pop("super_seeding")

session = lt.session(
    {
        "listen_interfaces": listen,
        "enable_dht": False,
        "enable_lsd": False,
        "enable_upnp": False,
        "enable_natpmp": False,
        "alert_mask": lt.alert.category_t.status_notification | lt.alert.category_t.error_notification,
        "close_redundant_connections": False,  # Or peers would hang up on each other while in upload mode.
        **tuning,
    },
    0,  # No plug-ins: peer exchange would add connections to those that the rig chose.
)


def wait_for(kind):
    while True:
        session.wait_for_alert(1000)
        for alert in session.pop_alerts():
            if isinstance(alert, kind):
                return
            if isinstance(alert, (lt.listen_failed_alert, lt.torrent_error_alert, lt.file_error_alert)):
                sys.exit(alert.message())


def finish_step():
    print(flush=True)
    if not sys.stdin.readline():
        sys.exit()


def write_torrent():
    files = lt.file_storage()
    lt.add_files(files, file_path)
    torrent = lt.create_torrent(files, piece_bytes, lt.create_torrent.v1_only)
    lt.set_piece_hashes(torrent, directory)
    with open(torrent_path, "wb") as output:
        output.write(lt.bencode(torrent.generate()))


def add_torrent(flags):
    params = lt.add_torrent_params()
    params.ti = lt.torrent_info(torrent_path)
    if role == "seed":
        # It has just hashed the file. Seed mode would hash each piece again on its first upload.
        params.have_pieces = [True] * params.ti.num_pieces()
    params.save_path = directory
    params.flags = flags
    handle = session.add_torrent(params)
    wait_for(lt.torrent_checked_alert)
    return handle


def connected_peers(handle):
    pending = lt.peer_info.connecting | lt.peer_info.handshake
    return {"%s:%d" % peer.ip for peer in handle.get_peer_info() if not peer.flags & pending}


wait_for(lt.listen_succeeded_alert)
finish_step()
if role == "seed":
    write_torrent()
    add_torrent(lt.torrent_flags.super_seeding if super_seeding else 0)
else:
    # libtorrent dials on a timer, up to a second late. Upload mode lets it connect before the clock starts.
    handle = add_torrent(lt.torrent_flags.upload_mode | (lt.torrent_flags.sequential_download if sequential else 0))
    finish_step()
    for peer in peers:
        host, port = peer.split(":")
        handle.connect_peer((host, int(port)))
    while not set(peers) <= connected_peers(handle):
        time.sleep(0.05)
    finish_step()
    handle.unset_flags(lt.torrent_flags.upload_mode)
    wait_for(lt.torrent_finished_alert)
finish_step()
