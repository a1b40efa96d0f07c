// The parts of JupyterLab's INotebookModel that are used here.
import type { StaticCopy } from "./types";

export interface CellModel {
  type: string;
  executionCount?: number | null;
  outputs?: {
    length: number;
    get(index: number): { metadata: Partial<StaticCopy["metadata"]> };
    set(index: number, output: StaticCopy & { output_type: "display_data" }): void;
  };
  getMetadata(key: string): unknown;
  sharedModel: { getSource(): string; setSource(source: string): void };
}

export interface NotebookModel {
  cells: Iterable<CellModel>;
  sharedModel: {
    insertCells(index: number, cells: { cell_type: "code"; source: string; metadata: object }[]): void;
  };
}
