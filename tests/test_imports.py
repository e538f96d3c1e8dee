import graphlib

import grimp


def test_no_files_import_each_other_in_a_circle():
    """Imports for type checkers and inside functions count. import-linter's rule is for whole folders."""
    graph = grimp.build_graph("emu", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "emu.manager.configure.updating" in imports["emu.manager.sweep"]  # it is made inside a function
    graphlib.TopologicalSorter(imports).prepare()  # its CycleError names the circle
