"""The manual's links, and the commands of its guides on small budgets."""

import re
import shlex
import shutil
import subprocess
from functools import reduce
from pathlib import Path

import pytest
from helpers import EXAMPLES, config_of, sets

ROOT = EXAMPLES.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# tests/cli/test_check.py follows your-environment.md at its full budget.
GUIDES = ("first-agent", "table-to-decision", "games", "cluster", "agents", "environments", "logged-data")
LONG_GUIDES = ("idea-to-table", "sharing")
BLOCK = re.compile(r"(?:^`([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SHORT_EPISODES = "env.max_episode_steps=30"
SMALL = sets("steps=96", "learner.learning_starts=64", "eval.episodes=1", "eval.confirm_episodes=0")
SMALLER = {
    "train": ("--steps", 96, *SMALL, *sets("env.num_envs=2", "replay.capacity=1000", SHORT_EPISODES)),
    "sweep": ("--seeds", 0, "--jobs", 1, *SMALL),
    "eval": ("--episodes", 1),
    "play": ("--episodes", 1, "--fps", 1000, *sets(SHORT_EPISODES)),
}


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\[([^]]*)]\(([^)]+)\)", prose(page))
    links += [("", source) for source in re.findall(r'<img src="([^"]+)"', prose(page))]
    for label, link in (each for each in links if not each[1].startswith("https://")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
        for word in label.strip("`").split(".") if target.suffix == ".py" else ():
            assert re.search(rf"(def|class) {word}\b", target.read_text(encoding="utf-8")), label


@pytest.mark.skipif(not (shutil.which("git") and (ROOT / ".git").exists()), reason="it needs a git checkout")
def test_no_tracked_file_has_the_markers_of_a_merge_conflict():
    found = subprocess.run(["git", "grep", "-InE", "^(<{7}|>{7}|={7})( |$)"], cwd=ROOT, capture_output=True, text=True)
    assert found.returncode == 1, found.stdout + found.stderr


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_every_key_that_the_manual_names_exists():
    config = config_of().model_dump()
    sections = "|".join(name for name, keys in config.items() if isinstance(keys, dict))
    named = {key for page in PAGES for key in re.findall(rf"`((?:{sections})\.[a-z_]+)[`:=]", prose(page))}
    assert len(named) > 50
    assert [key for key in named if reduce(lambda part, name: part.get(name, ...), key.split("."), config) is ...] == []


@pytest.mark.slow
@pytest.mark.parametrize("guide", [*GUIDES, *(pytest.param(each, marks=pytest.mark.very_slow) for each in LONG_GUIDES)])
def test_the_commands_of_a_guide_run(dqn, monkeypatch, guide):
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    monkeypatch.syspath_prepend(Path.cwd())
    for table in Path().glob("*.csv"):
        table.write_text("\n".join(table.read_text().splitlines()[:400]))
    monkeypatch.setattr("dqn_cli.evaluation.estimation.fitting.MAX_UPDATES", 30)
    commands = 0
    for name, language, text in BLOCK.findall((ROOT / f"docs/{guide}.md").read_text(encoding="utf-8")):
        if name:
            Path(name).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(text.replace("episodes=200", "episodes=12"), {})
        elif language == "sh" and text.startswith("dqn "):
            for line in text.replace("\\\n", "").splitlines():
                _, command, *arguments = shlex.split(line, comments=True)
                smaller = SMALLER.get(command, ())
                if re.search("data.path|filters.yaml|--data", line):
                    smaller = ("--steps", 96) if command == "train" else ()
                elif "shop.yaml" in line:
                    smaller = ("--steps", 96, *sets("data.first_updates=10"))
                outcome = dqn(command, *arguments, *smaller)
                assert outcome.status == 0, f"{line}\n{outcome.err}"
                commands += 1
    assert commands
