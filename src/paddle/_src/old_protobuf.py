"""Imports the `_pb2.py` files of protoc before 3.19, whose descriptors protobuf now refuses.

Such a file also holds its whole schema as bytes. The classes are built from those, as today's
generated files do, so protobuf keeps its native implementation.
"""

import ast
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType


class OldProtobufFinder:
    """Goes before `PathFinder` on `sys.meta_path`."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name.endswith("_pb2") else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        source = self.get_data(self.path)
        is_old = b"_descriptor.FileDescriptor(" in source and b"_builder.Build" not in source
        statements = ast.parse(source, self.path).body if is_old else []
        for index, statement in enumerate(statements):
            if schema := _schema_in(statement):
                self._build(module, statements[:index], schema, statements[index + 1 :])
                return
        super().exec_module(module)

    def _build(
        self, module: ModuleType, before: list[ast.stmt], schema: ast.expr, after: list[ast.stmt]
    ) -> None:
        from google.protobuf import descriptor_pool
        from google.protobuf.internal import builder

        names = vars(module)
        exec(compile(ast.Module(before, []), self.path, "exec"), names)
        data = eval(compile(ast.Expression(schema), self.path, "eval"), names)
        file = names["DESCRIPTOR"] = descriptor_pool.Default().AddSerializedFile(data)
        builder.BuildMessageAndEnumDescriptors(file, names)
        builder.BuildTopDescriptorsAndMessages(file, module.__name__, names)
        # Assignments and calls built the descriptors. The rest is other code, such as gRPC's stubs.
        others = [each for each in after if not isinstance(each, ast.Assign | ast.Expr)]
        exec(compile(ast.Module(others, []), self.path, "exec"), names)


def _schema_in(statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.Assign([ast.Name("DESCRIPTOR")], ast.Call(keywords=keywords)):
            return next((each.value for each in keywords if each.arg == "serialized_pb"), None)
    return None
