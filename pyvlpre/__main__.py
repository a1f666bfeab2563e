from pyvlpre.cli import main

main(prog_name="pyvlpre")
