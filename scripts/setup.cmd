@echo off
rem scripts/setup for Windows.
setlocal
set "version="
for %%P in ("%PYTHON%" "%~dp0..\.venv\Scripts\python.exe" python) do (
  %%P -S "%~dp0install.py" --check >nul 2>nul
  if not errorlevel 1 if errorlevel 0 set "found=%%~P" & goto install
)
set "found=py"
for %%V in (-3.14 -3.13 -3.12 -3.11) do (
  py %%V -S "%~dp0install.py" --check >nul 2>nul
  if not errorlevel 1 if errorlevel 0 set "version=%%V" & goto install
)
echo dqn needs Python 3.11 to 3.14, as the 64-bit build for x86. Install one of those, or set PYTHON to its path. 1>&2
exit /b 2

:install
"%found%" %version% "%~dp0install.py" %*
exit /b %errorlevel%
