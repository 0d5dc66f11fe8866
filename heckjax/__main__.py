from heckjax.cli import program

program()
