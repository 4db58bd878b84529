"""The files that `dqn compare` writes, each with what tells an earlier one from a file of the user's."""

from dqn_cli.core.outputs import Kind

PLOT_MARK = "Drawn by dqn compare"

KINDS = {
    # A figure that the user drew with Matplotlib has no such mark.
    "--plot": Kind("a plot of dqn compare", PLOT_MARK.encode(), (".png", ".pdf", ".svg")),
    "--table": Kind(
        "a table of dqn compare",
        rb"\A(\| Environment \|[^\n]*\n\|:--\|.*\| Runs \||"
        rb"\| Switch \| From \| To \||% Needs \\usepackage\{booktabs\}\.)",
        (".md", ".tex"),
    ),
    "--scores": Kind("a table of runs' scores", rb"\Agroup,environment,seed,score,normalized_score,steps,run_dir\r?\n"),
    "--csv": Kind("a table of aggregates", rb"\A(name,runs,mean,[\w,]+|key,from,to,effect,[\w,]+)\r?\n"),
}
