"""Shell completion."""

import click

from kortecx_cli.options import examples
from kortecx_cli.terminal import out


@click.command(
    epilog=examples(
        "kx completion bash >> ~/.bashrc",
        "kx completion zsh >> ~/.zshrc",
        "kx completion fish > ~/.config/fish/completions/kx.fish",
    )
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands, options and run ids."""
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    completer = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    out.text(completer(ctx.find_root().command, {}, "kx", "_KX_COMPLETE").source())
