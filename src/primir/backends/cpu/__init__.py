"""The CPU back end: loop IR to LLVM's text, to an object file, to code in this process."""
