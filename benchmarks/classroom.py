"""A class on one server: `python -m benchmarks.classroom [SECONDS]`.

Thirty visitors each move σ every 5 s at n = 1,000, while one more runs n = 100,000 repeatedly.
They use Streamlit's protocol on loopback, so no browsers compete for the cores. Set STN_BASELINE
to run a release afterwards; see benchmarks/releases.py.
"""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from html import escape
from pathlib import Path

import numpy as np
import psutil
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

import stn_core as stn
from benchmarks.releases import CURRENT, list_checkouts, serve_checkout
from scripts.markdown import print_table
from stn_core.paths import PRETRAINED
from stn_core.reporting.headline import format_headline

VISITOR_COUNT, INTERVAL_SECONDS = 30, 5
MODEL, IMAGE = "cifar10-stn", "00-cat"


@dataclass(frozen=True)
class Response:
    """One script run: its latency in seconds, its settings, and the HTML of its answer."""

    latency: float
    sigma: float
    seed: int
    answer: str


def simulate_visitor(
    address: str, seed: int, n: int, interval: float, deadline: float
) -> list[Response]:
    """Move σ to a new value every `interval` seconds, at least once, and until `deadline`.

    Args:
        address: The server's URL.
        seed: Seed of the visitor's noise, σ sequence and arrival time within the first interval.
        n: The number of votes.
        interval: Seconds between the starts of two requests.
        deadline: The end time, by `time.monotonic`.

    Returns:
        The response to each request.
    """
    rng, responses, slider_id = random.Random(seed), list[Response](), ""
    sigmas = [step / 100 for step in rng.sample(range(1, 151), 150)]
    next_request_time = time.monotonic() + rng.random() * interval
    url = f"{address.replace('http', 'ws')}/_stcore/stream"
    with connect(url, proxy=None, max_size=None) as connection:
        for sigma in sigmas:
            if responses and max(next_request_time, time.monotonic()) >= deadline:
                break
            time.sleep(max(0, next_request_time - time.monotonic()))
            next_request_time += interval
            request = BackMsg()
            rerun = request.rerun_script
            rerun.query_string = f"model={MODEL}&image={IMAGE}&sigma={sigma}&n={n}&seed={seed}"
            if slider_id:
                rerun.widget_states.widgets.add(id=slider_id).double_array_value.data.append(sigma)
            start_time, answer, reply = time.monotonic(), "", ForwardMsg()
            connection.send(request.SerializeToString())
            while not reply.HasField("script_finished"):
                reply = ForwardMsg.FromString(connection.recv(decode=False))
                element = reply.delta.new_element
                if element.HasField("exception"):
                    raise RuntimeError(element.exception.message)
                if element.slider.label == "Noise σ":
                    slider_id = element.slider.id
                if "stn-callout" in element.html.body and 'role="status"' in element.html.body:
                    answer = element.html.body
            responses.append(Response(time.monotonic() - start_time, sigma, seed, answer))
    return responses


def count_correct_answers(responses: list[Response]) -> int:
    """Count the responses that show the library's any-time certificate for their settings."""
    model = stn.load_model(MODEL)
    image = stn.read_image(PRETRAINED / "gallery" / model.card.data / f"{IMAGE}.png", model)
    correct_count = 0
    for response in responses:
        counts = stn.certify(model, image, sigma=response.sigma, seed=response.seed).counts
        certificate = stn.certify_votes(counts, sigma=response.sigma, anytime=True)
        correct_count += escape(format_headline(certificate, model.card.classes)) in response.answer
    return correct_count


def run_class(root: Path, seconds: float) -> tuple[list[Response], dict[str, str]]:
    """Run the class against the checkout at `root`. Return the responses and table cells."""
    with serve_checkout(root) as address, ThreadPoolExecutor(VISITOR_COUNT + 1) as pool:
        [server] = psutil.Process().children()
        simulate_visitor(address, 999, 1000, 0, 0)  # loads the model
        deadline, megabytes = time.monotonic() + seconds, []
        long_run = pool.submit(simulate_visitor, address, VISITOR_COUNT, 100_000, 0, deadline)
        visitors = [
            pool.submit(simulate_visitor, address, seed, 1000, INTERVAL_SECONDS, deadline)
            for seed in range(VISITOR_COUNT)
        ]
        while time.monotonic() < deadline:
            time.sleep(1)
            megabytes.append(server.memory_info().rss / 1e6)
        responses = [response for visitor in visitors for response in visitor.result()]
        long_run_count = len(long_run.result())
    median, tail = np.percentile([response.latency for response in responses], [50, 95])
    peaks = ", ".join(f"{third.max():,.0f}" for third in np.array_split(megabytes, 3))
    return responses, {
        "Time to a complete page: median, 95th percentile": f"{median:.2f} s, {tail:.2f} s",
        "Peak memory in each third of the run": f"{peaks} MB",
        "Pages served; runs of 100,000 votes": f"{len(responses):,}; {long_run_count}",
    }


def main(seconds: float = 45) -> None:
    results = {name: run_class(root, seconds) for name, root in list_checkouts().items()}
    responses, cells = results[CURRENT]
    rows = [[measure, *(each[measure] for _, each in results.values())] for measure in cells]
    print_table(
        f"{VISITOR_COUNT} visitors on {MODEL} for {seconds:g} s.", ["Measure", *results], rows
    )
    correct_count = count_correct_answers(responses)
    print(f"\nCertificates equal to the library's: {correct_count:,} of {len(responses):,}")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
