"""The `mrss-jax` command. Each subcommand imports what it needs, so that `--help` is quick."""

from latent_core.commands import new_command
from mrss_jax.cli import fitting, inference, prediction

app = new_command("Fit mixed-response state-space models, which separate health from treatment effects.")

for command in (
    fitting.fit,
    fitting.sample,
    inference.intervals,
    inference.ratio_test,
    inference.compare,
    prediction.states,
    prediction.forecast,
    prediction.effects,
    prediction.residuals,
    prediction.simulate,
    fitting.demo,
):
    app.command(command.__name__.removeprefix("ratio_"))(command)
